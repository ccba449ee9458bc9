#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "workloads/training/schedule.h"

namespace gradwire {

// Layers for each virtual stage. Those that must get fewer are the last, which has the output layer, and then the first
// ones, which hold the most activations.
std::vector<int> even_layers(int layers, int virtual_stages, bool embeddings_count_as_layers);

// The same, from each pipeline stage's layers, which are spread over its model chunks.
std::vector<int> layers_by_virtual_stage(const std::vector<int>& layers_per_stage, const PipelineSchedule& schedule);

// What a share of the layers or of the batch costs whoever takes it.
struct ShareCost {
  double seconds = 0;
  bool fits = true;
};

// Shares out `total` units, at least `least` each, so that the slowest taker finishes as early as it can with every
// share fitting. If they cannot all fit, time alone decides. A cost must grow with its share.
std::vector<int64_t> share_out(int64_t total, int takers, int64_t least,
                               const std::function<ShareCost(int taker, int64_t share)>& cost_of_share);

}  // namespace gradwire
