#pragma once

#include "workloads/training/stage.h"

namespace gradwire {

// Bytes on one GPU when it is fullest.
struct Memory {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;  // Logits included.
  double buffers = 0;      // Gathered layers, pipeline buffers, CUDA and NCCL, and what fragmentation strands.
  double capacity = 0;

  double total() const { return weights + gradients + optimizer + activations + buffers; }
  bool fits() const { return total() <= capacity; }
};

Memory peak_memory(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage,
                   const Constants& constants);

}  // namespace gradwire
