#pragma once

#include "scenario/context.h"
#include "workloads/training/placement.h"

namespace gradwire {

// These set a result's 80% prediction interval, from the errors on left-out measurements of its own regime.

void add_interval(const std::vector<GpuId>& gpus, const Context& context, CollectivePoint& point);

// Also names the nearest measured run. Where the run has something that no measured one has, the interval is set wider
// and a warning says why. The result needs its step and its breakdown.
void add_interval(const TrainingWorkload& training, const Placement& placement, const Context& context,
                  TrainingResult& result);

// Factors that hold the true time of a large transfer between this cluster's nodes four times in five.
Range network_factors(const Scenario& scenario);

// Says so if a simulation has read built-in constants that rest on one source's measurements.
Warnings single_source_caveats(const Constants& constants, const ValidatedErrors& errors);

}  // namespace gradwire
