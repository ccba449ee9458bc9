#include "workloads/lockstep.h"

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>

namespace gradwire {
namespace {

using Bundle = std::vector<const std::vector<Cost>*>;

bool has_teams(const Job& job) {
  for (size_t rank = 0; rank < job.ranks.size(); ++rank) {
    if (job.ranks[rank].program != job.ranks[rank - rank % job.team].program) return false;
  }
  return job.team > 1;
}

std::vector<int> bundle_of_each_group(const Job& job) {
  boost::disjoint_sets_with_storage<> sets(job.groups.size());
  for (size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const std::vector<int>& leader = job.ranks[rank - rank % job.team].groups;
    for (size_t slot = 0; slot < leader.size(); ++slot) {
      if (leader[slot] >= 0) sets.union_set(leader[slot], job.ranks[rank].groups[slot]);
    }
  }
  std::vector<int> numbers(job.groups.size(), -1);
  std::vector<int> bundles;
  bundles.reserve(job.groups.size());
  for (int group = 0, count = 0; group < std::ssize(job.groups); ++group) {
    int& number = numbers[sets.find_set(group)];
    if (number < 0) number = count++;
    bundles.push_back(number);
  }
  return bundles;
}

// For each byte on the first group's busiest connection.
std::shared_ptr<const LinkLoads> joint_loads(const Bundle& bundle, size_t call) {
  LinkLoads joint;
  for (const std::vector<Cost>* costs : bundle) {
    const Cost& cost = (*costs)[call];
    const double scale = cost.work / (*bundle.front())[call].work;
    for (const Use& use : cost.link_loads->uses) joint.uses.push_back({use.resource, use.coefficient * scale});
  }
  merge_repeats(joint.uses);
  return std::make_shared<const LinkLoads>(std::move(joint));
}

std::vector<Cost> joint_costs(const Bundle& bundle, const Cluster& cluster) {
  const std::vector<Cost>& first = *bundle.front();
  if (bundle.size() == 1) return first;
  std::vector<Cost> joint;
  joint.reserve(first.size());
  for (size_t call = 0; call < first.size(); ++call) {
    const auto time_of = [call](const std::vector<Cost>* costs) { return (*costs)[call].time; };
    Cost& cost = joint.emplace_back((*std::ranges::max(bundle, {}, time_of))[call]);
    if (first[call].work == 0) continue;
    const size_t first_alike = std::ranges::find(first, first[call].link_loads, &Cost::link_loads) - first.begin();
    cost.link_loads = first_alike < call ? joint[first_alike].link_loads : joint_loads(bundle, call);
    cost.work = first[call].work;
    // The groups may also be in each other's way.
    cost.time = std::max(cost.time, cost.delay + cost.link_loads->fullest(cluster, cost.work * cost.crowding).busy);
  }
  return joint;
}

}  // namespace

std::optional<Lockstep> in_lockstep(const Job& job, const std::vector<std::vector<Cost>>& costs,
                                    const Cluster& cluster) {
  if (!has_teams(job)) return std::nullopt;
  Lockstep result;
  const std::vector<int> bundle_of = bundle_of_each_group(job);
  std::vector<Bundle> bundles;
  for (int group = 0; group < std::ssize(job.groups); ++group) {
    if (bundle_of[group] == std::ssize(bundles)) {
      bundles.emplace_back();
      result.job.groups.emplace_back();
      result.group_of_bundle.push_back(group);
    }
    bundles[bundle_of[group]].push_back(&costs[group]);
    for (const int rank : job.groups[group]) result.job.groups[bundle_of[group]].push_back(rank / job.team);
  }
  for (std::vector<int>& teams : result.job.groups) {
    std::ranges::sort(teams);
    teams.erase(std::unique(teams.begin(), teams.end()), teams.end());
  }
  for (const Bundle& bundle : bundles) result.costs.push_back(joint_costs(bundle, cluster));

  const auto pace_of = [&](const Rank& rank) { return rank.pace_on(cluster); };
  for (auto first = job.ranks.begin(); first != job.ranks.end(); first += job.team) {
    const auto slowest = std::ranges::max_element(first, first + job.team, {}, pace_of);
    result.rank_of_team.push_back(static_cast<int>(slowest - job.ranks.begin()));
    for (int& group : result.job.ranks.emplace_back(*slowest).groups) {
      if (group >= 0) group = bundle_of[group];
    }
  }
  return result;
}

}  // namespace gradwire
