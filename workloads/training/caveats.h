#pragma once

#include "sim/warning.h"
#include "workloads/training/placement.h"

namespace gradwire {

// What a user should know of how this run's experts, pipeline and groups were simulated.
Warnings caveats(const TrainingRun& run, const Placement& placement, const Cluster& cluster);

}  // namespace gradwire
