#pragma once

#include <optional>
#include <string_view>

#include "workloads/training/layers/cost.h"

// When the transfers to and from the experts of one micro-batch run beside the kernels of another, and at what cost.
namespace gradwire {

// Why Megatron's overlap cannot be used with this layout, if it cannot.
std::optional<std::string_view> expert_overlap_obstacle(const TrainingRun& run);

// Whether the run's schedule joins forward and backward passes to that end.
bool overlaps_experts(const TrainingRun& run);

inline bool is_dispatch_or_combine(const LayerCollective& collective) {
  return collective.group == ProcessGroup::kExpert || collective.group == ProcessGroup::kExpertRail;
}

// Those that DeepEP's or HybridEP's kernels hold. The run must use one of the two.
double dispatcher_sms(const TrainingRun& run, const Constants& constants);

}  // namespace gradwire
