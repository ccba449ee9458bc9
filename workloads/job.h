#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "topologies/cluster.h"
#include "workloads/program.h"

namespace gradwire {

struct Rank {
  GpuId gpu = 0;
  int program = 0;
  double pace = 1;          // Multiplies its compute times. The cluster's slow GPUs come on top.
  std::vector<int> groups;  // Indexes into Job::groups; -1 for a slot that its program never uses.
  int traffic_class = 0;    // Counts the fabric's from 1, and is the same throughout a group.

  double pace_on(const Cluster& cluster) const { return pace / cluster.gpu_speed(gpu); }
};

// What a job's programs repeat, as a training step does its micro-batches.
struct Periods {
  int count = 0;
  int settled = 0;  // An even number, after which each further one adds about the same time.
  std::function<std::vector<Program>(int count)> programs_with;
};

struct Job;

// Work that follows a job only after so many runs of it, as sites synchronise between training steps.
struct Interlude {
  std::shared_ptr<const Job> job;  // With the same ranks and parts.
  int every = 1;
};

// Work for a cluster. Ranks that do the same share one program, and differ in the groups that its slots stand for.
struct Job {
  std::vector<Program> programs;
  std::vector<Rank> ranks;
  std::vector<std::vector<int>> groups;  // Ranks, in the communicator's order. A collective on one rank is free.
  std::vector<std::string> parts;        // What the time is broken down into.
  std::optional<Periods> periods;
  int team = 1;  // Each run of so many ranks has one program, and they wait for each other in every pass.
  std::optional<Interlude> interlude;
};

}  // namespace gradwire
