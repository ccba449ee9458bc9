#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "models/network.h"
#include "workloads/job.h"

namespace gradwire {

// A job with one rank, group and link standing for each set that is provably alike. The load of all the others still
// counts, in the coefficients.
struct FoldedJob {
  struct GroupClass {
    int group = 0;  // The one of Job::groups that stands for the class.
    std::vector<CallActivity> activities;
  };
  struct Actor {
    int rank = 0;
    double pace = 1;
    std::vector<int> groups;  // By slot: an index into FoldedJob::groups, or -1.
    Uses to_host;
    Uses from_host;
  };

  std::vector<Actor> actors;
  std::vector<GroupClass> groups;
  std::vector<double> capacities;
  std::vector<int> resource_of_link;  // By link of the cluster: its place in `capacities`, or -1.
  std::vector<int> actor_of_rank;
  std::vector<double> link_bytes;
  bool lockstep = false;  // An actor stands for whole teams, and a group for a bundle; see lockstep.h.
};

// Where lockstep would save enough, `accepts_lockstep` is offered the job in that form first.
FoldedJob fold_job(const Job& job, Network& network, bool free_network,
                   const std::function<bool(const FoldedJob&)>& accepts_lockstep);

}  // namespace gradwire
