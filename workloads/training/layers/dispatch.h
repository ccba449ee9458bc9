#pragma once

#include "workloads/training/layers/transformer_builder.h"

namespace gradwire {

// What one GPU's router sends out, and what its experts get, in one micro-batch.
struct TokenRouting {
  int64_t tokens = 0;
  int64_t top_k = 0;
  int64_t fc1_outputs = 0;  // Of an expert's first GEMM, on this GPU.

  // The tokens of the busiest of so many places that share the experts, over the mean. All the others wait for it.
  double busiest_load(const TransformerBuilder& block, int places) const;
};

// Adds what takes tokens to their experts and back: the sorts, and the transfers between GPUs.
void add_dispatch_and_combine(TransformerBuilder& block, const TokenRouting& routing);

}  // namespace gradwire
