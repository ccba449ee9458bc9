#pragma once

#include "scenario/context.h"
#include "workloads/training/placement.h"

namespace gradwire {

// Factors on the predicted step time between which four of five left-out measurements fell. Where the run has
// something that no core measurement has, they are set wider and a warning says why.
Range step_time_factors(const TrainingRun& run, const Placement& placement, const Context& context);

}  // namespace gradwire
