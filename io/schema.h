#pragma once

#include "io/json.h"

namespace gradwire {

// A JSON Schema of scenarios in their plain spelling, worked out from what the readers ask for.
Json scenario_schema();

}  // namespace gradwire
