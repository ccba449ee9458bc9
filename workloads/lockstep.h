#pragma once

#include <optional>
#include <vector>

#include "models/cost.h"
#include "workloads/job.h"

namespace gradwire {

// Where hashing, faults or jitter make all ranks differ, folding gains nothing. But a team's ranks wait for each other
// in every pass, so the team goes at the pace of its slowest GPU and its slowest transfer. Here a team is therefore one
// rank, and the groups that its ranks use side by side are one bundle, whose transfers all end with the slowest. That
// keeps the faster ones on their links for longer, at a lower rate, and is the only error.
struct Lockstep {
  Job job;                               // Only its ranks and groups.
  std::vector<std::vector<Cost>> costs;  // By bundle, then by call.
  std::vector<int> rank_of_team;         // Its slowest.
  std::vector<int> group_of_bundle;      // Its first.
};

// `costs` has those of each group's calls. Empty if the job has no teams.
std::optional<Lockstep> in_lockstep(const Job& job, const std::vector<std::vector<Cost>>& costs,
                                    const Cluster& cluster);

}  // namespace gradwire
