#pragma once

#include "workloads/training/layers/transformer_builder.h"

namespace gradwire {

// What attention's kernels read and write for one GPU's own tokens.
struct AttentionTensors {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor output;
};

// Adds what lets those tokens attend to the rest of the sequence. `core` is the cost of the kernels.
void add_context_parallelism(TransformerBuilder& layer, const AttentionTensors& tensors, int64_t kv_heads,
                             const LayerCost& core);

}  // namespace gradwire
