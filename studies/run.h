#pragma once

#include "scenario/json.h"
#include "studies/parallel.h"

namespace gradwire {

// A training scenario that says nothing of its layout gets the best one. Any other is returned as it is, so that a
// scenario which gives some layout keys has the usual defaults for the rest.
Json with_missing_layout(const Json& scenario, const Workers& workers = {});

}  // namespace gradwire
