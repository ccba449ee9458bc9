#pragma once

#include "scenario/json.h"
#include "studies/parallel.h"

namespace gradwire {

// Searches the layouts of a training run on several clusters and sizes, and ranks them. The request has `scenario`,
// and optionally `clusters`, `gpus`, `objective`, `deadline`, `budget`, `top` and `simulations`; docs/planning.md
// describes them and the result.
Json plan(const Json& request, const Workers& workers = {});

}  // namespace gradwire
