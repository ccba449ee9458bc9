#pragma once

#include <vector>

#include "models/network.h"
#include "workloads/job.h"

namespace gradwire {

// What a program asks of one of its group slots.
struct SlotUse {
  std::vector<Call> calls;     // Distinct.
  std::vector<double> counts;  // How often it makes each.
};

struct ProgramIndex {
  std::vector<SlotUse> slots;
  std::vector<int> call_of_step;  // Index into its slot's calls.
  double bytes_to_host = 0;
  double bytes_from_host = 0;
};

ProgramIndex index_of(const Program& program);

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

  std::vector<ProgramIndex> programs;
  std::vector<Actor> actors;
  std::vector<GroupClass> groups;
  std::vector<double> capacities;
  std::vector<int> resource_of_link;  // By link of the cluster: its place in `capacities`, or -1.
  std::vector<int> actor_of_rank;
  std::vector<double> link_bytes;
  bool lockstep = false;  // An actor stands for whole teams, and a group for a bundle; see lockstep.h.
};

FoldedJob fold_job(const Job& job, Network& network, bool free_network, bool allows_lockstep);

}  // namespace gradwire
