#pragma once

#include "workloads/job.h"
#include "workloads/training/stage.h"

namespace gradwire {

// What a step's time is broken down into: the values of Step::part.
enum class Part { kCompute, kHost, kTensor, kContext, kExpert, kPipeline, kData, kOffload, kOptimizer };
inline constexpr std::array kPartNames{
    "compute",           "host",          "tensor_parallel", "context_parallel", "expert_parallel",
    "pipeline_parallel", "data_parallel", "offload",         "optimizer"};

// The groups that a rank belongs to: the values of Collective::group_slot.
enum class Slot {
  kTensor,
  kContext,
  kExpert,
  kShards,    // Ranks that share one copy of the dense state.
  kReplicas,  // Ranks that hold the same shard of it.
  kExpertShards,
  kExpertReplicas,
  kTiedEmbedding,
  kForwardOut,
  kForwardIn,
  kBackwardOut,
  kBackwardIn,
};
inline constexpr int kSlots = 12;

// One training step in its steady state: weights that the last step updated are gathered at the start.
Program write_program(const TrainingRun& run, const Stage& stage, const Constants& constants);

}  // namespace gradwire
