#pragma once

#include "workloads/job.h"
#include "workloads/training/stage.h"

namespace gradwire {

// One training step in its steady state: weights that the last step updated are gathered at the start.
Program write_program(const TrainingRun& run, const Stage& stage, const Constants& constants);

}  // namespace gradwire
