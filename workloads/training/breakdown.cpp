#include "workloads/training/breakdown.h"

#include <algorithm>

#include "workloads/training/program_builder.h"

namespace gradwire {

std::vector<TimeShare> breakdown(const TrainingRun& run, const Placement& placement, const Job& job,
                                 const Cluster& cluster, const JobResult& result) {
  // The busiest GPU's kernels if nothing ran beside them: were it of average speed, and as it is.
  const auto schedule = schedule_of(run.layout);
  Duration average;
  Duration actual;
  for (const Rank& rank : job.ranks) {
    const Stage& stage = placement.stages[rank.program];
    const Duration kernels = stage.micro_batch_time() * schedule->micro_batches_per_chunk(stage.batch.micro_batches);
    average = std::max(average, kernels);
    actual = std::max(actual, kernels * rank.pace_on(cluster));
  }
  const Duration on_path = result.parts[static_cast<size_t>(TimeCategory::kCompute)];
  actual = std::min(actual, on_path);
  average = std::min(average, actual);

  using enum TimeShare::Cause;
  const auto time_of = [&](TimeCategory category) { return result.parts[static_cast<size_t>(category)]; };
  return {{kCompute, average},
          {kStragglers, actual - average},
          {kOverlapSlowdown, on_path - actual},
          {kHost, time_of(TimeCategory::kHost)},
          {kTensorParallel, time_of(TimeCategory::kTensor)},
          {kContextParallel, time_of(TimeCategory::kContext)},
          {kExpertParallel, time_of(TimeCategory::kExpert)},
          {kPipelineParallel, time_of(TimeCategory::kPipeline)},
          {kDataParallel, time_of(TimeCategory::kData)},
          {kOffload, time_of(TimeCategory::kOffload)},
          {kOptimizer, time_of(TimeCategory::kOptimizer)},
          {run.layout.pp > 1 ? kPipelineBubble : kWaiting, result.waiting}};
}

ComputeSplit split_compute(Duration compute, const Placement& placement) {
  const auto work_of = [](const Stage& stage) { return stage.micro_batch_time() * stage.batch.micro_batches; };
  PassCost passes;
  for (const ModelChunk& chunk : std::ranges::max_element(placement.stages, {}, work_of)->chunks) {
    passes.add(chunk.total.forward);
    passes.add(chunk.total.backward);
  }
  const auto part = [&](Duration time) { return in_seconds(compute) * (time / passes.compute); };
  return {part(passes.gemms), part(passes.attention), part(passes.compute - passes.gemms - passes.attention)};
}

std::string_view name_of(TimeShare::Cause cause) {
  constexpr std::array kNames{"compute",         "stragglers",       "overlap_slowdown", "host",
                              "tensor_parallel", "context_parallel", "expert_parallel",  "pipeline_parallel",
                              "data_parallel",   "offload",          "optimizer",        "pipeline_bubble",
                              "waiting"};
  return kNames.at(static_cast<size_t>(cause));
}

}  // namespace gradwire
