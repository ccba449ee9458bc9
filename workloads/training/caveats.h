#pragma once

#include "sim/warning.h"
#include "workloads/training/placement.h"

namespace gradwire {

// DeepEP and HybridEP need Hopper or later, NVLink in the node, and InfiniBand or RoCE between nodes.
bool can_run_deepep(const ClusterSpec& cluster, const NodeSpec& node);

// What a user should know of how this run's experts, pipeline and groups were simulated.
Warnings caveats(const TrainingRun& run, const Placement& placement, const Cluster& cluster);

}  // namespace gradwire
