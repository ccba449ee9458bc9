#pragma once

#include <vector>

#include "topologies/cluster.h"
#include "workloads/training/memory.h"

namespace gradwire {

// Who does what. It points into the cluster, which must outlive it.
struct Placement {
  std::vector<GpuId> gpus;  // By rank.
  std::vector<Stage> stages;
  std::vector<int> stage_of_rank;     // Indexes into `stages`.
  std::vector<int> layers_per_chunk;  // By virtual stage.
  std::vector<Batch> batches;         // By data-parallel replica.
  bool is_balanced = false;           // Unlike GPUs got unlike shares.
  Memory memory;                      // Of the GPU with the least to spare.
};

// `gpus` has one entry for each rank of the run, whose layout must be possible.
Placement place(const TrainingRun& run, const Cluster& cluster, std::vector<GpuId> gpus, const Constants& constants);

// The sum over each pipeline stage's model chunks, in one copy of the model.
std::vector<int> layers_per_stage(const TrainingRun& run, const Placement& placement);

}  // namespace gradwire
