#pragma once

#include "workloads/training/stage.h"

namespace gradwire {

// Bytes on one GPU when it is fullest.
struct Memory {
  double weights = 0;
  double gradients = 0;  // Where they are freed between steps, only those that do not fit in the activations' place.
  double optimizer = 0;
  double activations = 0;  // All that is saved for the backward pass, logits included, and its scratch.
  double buffers = 0;      // Gathered layers, pipeline buffers, CUDA and NCCL, and what fragmentation strands.
  double capacity = 0;
  double host = 0;  // What is offloaded, in the host's memory. It is no part of the total.

  double total() const { return weights + gradients + optimizer + activations + buffers; }
  bool fits() const { return total() <= capacity; }
};

Memory peak_memory(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage,
                   const Constants& constants);

}  // namespace gradwire
