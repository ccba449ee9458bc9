#pragma once

#include <vector>

#include "workloads/training/layers/cost.h"
#include "workloads/training/schedule.h"

namespace gradwire {

// What one data-parallel replica does in a step.
struct Batch {
  int64_t micro_batch = 1;
  int micro_batches = 1;

  auto operator<=>(const Batch&) const = default;
};

// The layers of one virtual stage, on the pipeline stage that holds them.
struct ModelChunk {
  ChunkPlace place;
  std::vector<RepeatedLayer> layers;
  LayerCost total;
};

// The work of the GPUs of one kind in one pipeline stage.
struct Stage {
  int index = 0;
  const Gpu* gpu = nullptr;
  Batch batch;
  std::vector<ModelChunk> chunks;
  Parameters parameters;
  int copies = 1;        // Stages of the pipeline that hold these weights, and share their optimizer state.
  Bytes p2p_bytes;       // What one GPU hands to the next stage.
  Bytes tied_gradients;  // What it sums with the stage at the other end of the model, if it holds one end.
  Duration optimizer_step;
  double slowdown = 1;  // Of the slowest healthy GPU to be expected among them, which all wait for.

  // Parameters whose optimizer state this GPU keeps.
  double own_parameters(const TrainingRun& run) const { return own_share(run.trained(parameters), run); }
  double own_share(const Parameters& whole, const TrainingRun& run) const {
    return shard_of(whole, run) / (run.layout.sharding == Sharding::kNone ? 1 : copies);
  }
  static double shard_of(const Parameters& whole, const TrainingRun& run) {
    return whole.dense / run.shards() + whole.expert / run.expert_shards();
  }
  // The kernels of one forward and one backward pass over each of its chunks.
  Duration micro_batch_time() const;
  bool holds(int virtual_stage) const;
};

// `layers` counts those of each virtual stage.
Stage make_stage(const TrainingRun& run, const PipelineSchedule& schedule, const ModelCost& model,
                 const std::vector<int>& layers, int index, Batch batch, const KernelModel& kernels);

}  // namespace gradwire
