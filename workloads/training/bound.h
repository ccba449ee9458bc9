#pragma once

#include "workloads/training/placement.h"

namespace gradwire {

// Seconds that a step takes at the very least, without simulating it: every link runs at its full rate with no
// latency, and nothing slows anything else. Jitter is left out.
double least_step_seconds(const TrainingRun& run, const Placement& placement, const Cluster& cluster);

}  // namespace gradwire
