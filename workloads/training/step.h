#pragma once

#include "workloads/job.h"
#include "workloads/training/placement.h"

namespace gradwire {

// One step of the run: a program for each of the placement's stages, and every rank with its groups.
Job training_step(const TrainingRun& run, const Placement& placement, const Constants& constants, uint64_t seed);

}  // namespace gradwire
