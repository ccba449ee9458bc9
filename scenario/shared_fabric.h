#pragma once

#include "scenario/context.h"
#include "scenario/fields.h"

namespace gradwire {

// Reads the scenario's `jobs`, finishes the scenario into the result, and adds each job's report and slowdown.
void simulate_jobs(Fields& scenario, const Context& whole_cluster, Json& result);

}  // namespace gradwire
