#pragma once

#include "workloads/training/stage.h"

namespace gradwire {

// What one of the stage's GPUs takes to clip its gradients and update its weights.
Duration optimizer_step_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels);

}  // namespace gradwire
