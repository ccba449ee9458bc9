#pragma once

#include <vector>

#include "models/network.h"
#include "workloads/job.h"

namespace gradwire {

// What nccl-tests runs: one operation at several sizes.
struct CollectiveSweep {
  Op op = Op::kAllReduce;
  std::vector<Bytes> sizes;
  std::vector<GpuId> gpus;
  int gpus_per_process = 1;
  int value_bytes = 4;

  Call call(Bytes size) const { return {.op = op, .size = size, .value_bytes = value_bytes, .is_benchmark = true}; }
};

struct SweepPoint {
  Cost cost;
  Duration time;  // As nccl-tests reports it.
  bool is_launch_bound = false;
};

// nccl-tests queues its calls back to back, so a call takes the longer of its time on the GPUs and the time that one
// host thread needs to enqueue it on each of its GPUs.
SweepPoint run_point(const CollectiveSweep& sweep, Bytes size, Network& network, Group& group,
                     std::optional<nccl::Method> forced = {});

// One call at the sweep's last size.
Job job_of(const CollectiveSweep& sweep);

}  // namespace gradwire
