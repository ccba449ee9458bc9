#pragma once

#include "workloads/training/run.h"

namespace gradwire {

// The groups that a rank's collectives run on, apart from its pairs with other pipeline stages.
enum class ProcessGroup {
  kTensor,
  kContext,
  kExpert,
  kExpertTensor,
  kExpertRail,  // One rank of an expert group in each of its NVLink domains.
  kShards,      // Ranks that share one copy of the dense state.
  kReplicas,    // Ranks that hold the same shard of it.
  kExpertShards,
  kExpertReplicas,
  kSites,  // Ranks in the same place at each site, where those train on their own.
};

// Each group of a kind has `size` ranks that lie `stride` apart.
struct GroupShape {
  int stride = 1;
  int size = 1;
};

// The one place that knows the order of the ranks inside a pipeline stage.
GroupShape shape_of(ProcessGroup group, const TrainingRun& run);

// A stage's two ends of the pairs that carry one direction of the pipeline.
enum class PipelinePort { kSendForward, kReceiveForward, kSendBackward, kReceiveBackward };

constexpr int port_index(PipelinePort port, int direction) {
  return direction * (static_cast<int>(PipelinePort::kReceiveBackward) + 1) + static_cast<int>(port);
}

// Indexes into Rank::groups: the process groups, the pair with the stage that holds some of the same weights, and the
// ports.
constexpr int slot_of(ProcessGroup group) { return static_cast<int>(group); }
inline constexpr int kMirrorSlot = slot_of(ProcessGroup::kSites) + 1;
constexpr int slot_of(PipelinePort port, int direction) { return kMirrorSlot + 1 + port_index(port, direction); }
constexpr int slot_count(int directions) { return slot_of(PipelinePort::kReceiveBackward, directions - 1) + 1; }

}  // namespace gradwire
