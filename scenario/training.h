#pragma once

#include <functional>

#include "scenario/context.h"
#include "scenario/fields.h"
#include "workloads/job_runner.h"

namespace gradwire {

// The section's `gpus`, or 0 if it has none.
int training_gpus(const Json& training);

struct PreparedTraining {
  const Job& job;  // Lives as long as `report`.
  // The result's `training` object, from the run of `job`. It uses the Context, which must still be there.
  std::function<Json(const JobResult&)> report;
};

// Reads and checks the section, and builds one step on the context's nodes.
PreparedTraining prepare_training(Fields& training, const Context& context);

}  // namespace gradwire
