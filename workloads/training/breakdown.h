#pragma once

#include "workloads/job_runner.h"
#include "workloads/training/placement.h"

namespace gradwire {

struct TimeShare {
  enum class Cause {
    kCompute,
    kStragglers,
    kOverlapSlowdown,
    kHost,
    kTensorParallel,
    kContextParallel,
    kExpertParallel,
    kPipelineParallel,
    kDataParallel,
    kOffload,
    kOptimizer,
    kPipelineBubble,
    kWaiting,
  };

  Cause cause;
  Duration time;
};

// The parts of "compute", in seconds. Unfused attention is GEMMs and a softmax, and counts as those.
struct ComputeSplit {
  double gemms_s = 0;
  double attention_s = 0;
  double other_s = 0;
};

// In the proportions of the busiest stage.
ComputeSplit split_compute(Duration compute, const Placement& placement);

// As the keys of a result's `breakdown_s`.
std::string_view name_of(TimeShare::Cause cause);

// The critical path by category, and then the waiting; together they make up the step. What slow GPUs and overlapping
// collectives add to the kernels is split off from "compute", which comes first.
std::vector<TimeShare> breakdown(const TrainingRun& run, const Placement& placement, const Job& job,
                                 const Cluster& cluster, const JobResult& result);

}  // namespace gradwire
