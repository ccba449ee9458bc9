#pragma once

#include "io/json.h"
#include "studies/parallel.h"

namespace gradwire {

// Both take a scenario as it is written, and return it with a layout written in.

// Chooses every layout key that the scenario leaves out.
Json with_best_layout(const Json& scenario, const Workers& workers = {});

// A training scenario that says nothing of its layout gets the best one. Any other is returned as it is, so that a
// scenario which gives some layout keys has the usual defaults for the rest.
Json with_missing_layout(const Json& scenario, const Workers& workers = {});

}  // namespace gradwire
