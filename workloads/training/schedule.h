#pragma once

#include <vector>

#include "workloads/training/run.h"

namespace gradwire {

// One micro-batch's pass over one of a stage's chunks.
struct Turn {
  enum class Kind { kForward, kBackward, kWeights };

  Kind kind = Kind::kForward;
  int chunk = 0;
  int micro_batch = 0;
};

// A stage's turns in order: Megatron's 1F1B, interleaved when vpp is above 1, or the zero-bubble schedule ZB-H1 of
// Qi et al. (2024), which puts off the weights' gradients as turns of their own.
std::vector<Turn> turns_of(const Layout& layout, int stage, int micro_batches);

// Micro-batches go through the chunks in rounds of at least pp, which keeps every stage busy.
int longest_round(const Layout& layout, int micro_batches);

}  // namespace gradwire
