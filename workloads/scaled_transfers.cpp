#include "workloads/scaled_transfers.h"

#include <algorithm>
#include <set>
#include <utility>

namespace gradwire {
namespace {

using ProgramSlots = std::set<std::pair<int, int>>;

// Ranks share programs, and a group's members must agree on its calls, so what is scaled spreads from groups to the
// programs' slots that stand for them, and back, until it is closed.
ProgramSlots slots_to_scale(const Job& job, const Cluster& cluster) {
  std::vector<bool> is_scaled;
  for (const std::vector<int>& group : job.groups) {
    const auto island = [&](int rank) { return cluster.island_of(job.ranks[rank].gpu); };
    is_scaled.push_back(std::ranges::any_of(group, [&](int rank) { return island(rank) != island(group.front()); }));
  }
  ProgramSlots slots;
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Rank& rank : job.ranks) {
      for (int slot = 0; slot < std::ssize(rank.groups); ++slot) {
        const int group = rank.groups[slot];
        if (group < 0 || is_scaled[group] == slots.contains({rank.program, slot})) continue;
        is_scaled[group] = has_grown = true;
        slots.emplace(rank.program, slot);
      }
    }
  }
  return slots;
}

std::vector<Program> scaled_programs(std::vector<Program> programs, const ProgramSlots& slots, double factor) {
  for (const auto& [program, slot] : slots) programs[program].scale_calls(slot, factor);
  return programs;
}

}  // namespace

Job with_scaled_transfers(Job job, double factor, const Cluster& cluster) {
  const ProgramSlots slots = slots_to_scale(job, cluster);
  job.programs = scaled_programs(std::move(job.programs), slots, factor);
  if (job.periods) {
    job.periods->programs_with = [unscaled = job.periods->programs_with, slots, factor](int count) {
      return scaled_programs(unscaled(count), slots, factor);
    };
  }
  if (job.interlude)
    job.interlude->job = std::make_shared<const Job>(with_scaled_transfers(*job.interlude->job, factor, cluster));
  return job;
}

}  // namespace gradwire
