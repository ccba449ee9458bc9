#pragma once

#include <vector>

#include "workloads/training/layer.h"

namespace gradwire {

// What one data-parallel replica does in a step.
struct Batch {
  int64_t micro_batch = 1;
  int micro_batches = 1;

  auto operator<=>(const Batch&) const = default;
};

// Layers that follow each other on one stage.
struct Chunk {
  std::vector<LikeLayers> layers;
  Layer whole;  // Their sum.
};

// The work of the GPUs of one kind in one pipeline stage.
struct Stage {
  int index = 0;
  const Gpu* gpu = nullptr;
  Batch batch;
  std::vector<Chunk> chunks;
  Parameters parameters;
  Bytes boundary;
  Bytes tied_gradients;
  Duration update;  // The optimizer's step.
  double pace = 1;  // Of the slowest healthy GPU to be expected among them, which all wait for.

  // Parameters whose optimizer state this GPU keeps.
  double own_parameters(const TrainingRun& run) const {
    return parameters.dense / run.shards() + parameters.expert / run.expert_shards();
  }
  // Its kernels over one micro-batch, forward and backward.
  Duration micro_batch_time() const;
};

// `layers` counts those of each chunk of the whole model, in the order in which a micro-batch meets them.
Stage make_stage(const TrainingRun& run, const LayerStack& stack, const std::vector<int>& layers, int index,
                 Batch batch, const KernelModel& kernels);

}  // namespace gradwire
