#include "workloads/training/breakdown.h"

#include <algorithm>

#include "workloads/training/program.h"

namespace gradwire {

std::vector<TimeShare> breakdown(const TrainingRun& run, const Placement& placement, const Job& job,
                                 const Cluster& cluster, const JobResult& result) {
  // The busiest GPU's kernels if nothing ran beside them: were it healthy, and as it is.
  Duration healthy;
  Duration actual;
  for (const Rank& rank : job.ranks) {
    const Stage& stage = placement.stages[rank.program];
    const Duration kernels = stage.micro_batch_time() * stage.batch.micro_batches;
    healthy = std::max(healthy, kernels * stage.pace);
    actual = std::max(actual, kernels * (rank.pace / cluster.gpu_speed(rank.gpu)));
  }
  const Duration on_path = result.parts[static_cast<size_t>(Part::kCompute)];
  actual = std::min(actual, on_path);
  healthy = std::min(healthy, actual);

  using enum TimeShare::Cause;
  const auto time_of = [&](Part part) { return result.parts[static_cast<size_t>(part)]; };
  return {{kCompute, healthy},
          {kStragglers, actual - healthy},
          {kOverlapSlowdown, on_path - actual},
          {kHost, time_of(Part::kHost)},
          {kTensorParallel, time_of(Part::kTensor)},
          {kContextParallel, time_of(Part::kContext)},
          {kExpertParallel, time_of(Part::kExpert)},
          {kPipelineParallel, time_of(Part::kPipeline)},
          {kDataParallel, time_of(Part::kData)},
          {kOffload, time_of(Part::kOffload)},
          {kOptimizer, time_of(Part::kOptimizer)},
          {run.layout.pp > 1 ? kPipelineBubble : kWaiting, result.waiting}};
}

std::string_view name_of(TimeShare::Cause cause) {
  constexpr std::array kNames{"compute",         "stragglers",       "overlap_slowdown", "host",
                              "tensor_parallel", "context_parallel", "expert_parallel",  "pipeline_parallel",
                              "data_parallel",   "offload",          "optimizer",        "pipeline_bubble",
                              "waiting"};
  return kNames.at(static_cast<size_t>(cause));
}

}  // namespace gradwire
