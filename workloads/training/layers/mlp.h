#pragma once

#include "workloads/training/layers/transformer_builder.h"

namespace gradwire {

// What lies between an MLP's two linear layers, for `rows` tokens.
void add_mlp_activation(TransformerBuilder& layer, const Mlp& mlp, const WeightMatrix& fc1, int64_t rows,
                        Duration fc1_time, bool recomputes_output);

// Returns the time of its last GEMM.
Duration add_mlp(TransformerBuilder& layer, const Mlp& mlp);

// Has `add_parts` build a module apart from the rest of the layer, and returns its cost.
template <class AddParts>
LayerCost cost_apart(TransformerBuilder layer, AddParts add_parts) {
  layer.cost = {};
  add_parts(layer);
  return std::move(layer.cost);
}

}  // namespace gradwire
