#pragma once

#include "io/json.h"
#include "scenario/scenario.h"

namespace gradwire {

// The choice as keys of `training`.
Json to_json(const LayoutChoice& choice);

// The written scenario with those keys set.
Json with_layout(Json scenario, const LayoutChoice& choice);

// Whether a scenario or a job, as it is written, has a `training` object that says nothing of how to lay it out.
bool lacks_layout(const Json& owner);

}  // namespace gradwire
