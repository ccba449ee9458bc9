#pragma once

#include "workloads/training/stage.h"

namespace gradwire {

// Of the optimizer's moments, for each of the stage's trained parameters on average.
double optimizer_state_bytes(const TrainingRun& run, const Stage& stage);
// What the update needs on a GPU only while it runs.
double optimizer_scratch_bytes(const TrainingRun& run, const Stage& stage);

// What one of the stage's GPUs takes to clip its gradients and update its weights.
Duration optimizer_step_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels);

}  // namespace gradwire
