#pragma once

#include "scenario/context.h"
#include "scenario/json.h"

namespace gradwire {

// The one way in: from a scenario to the result that `--json` prints. It keeps no state and prints nothing, so
// threads may call it at once. Throws InputError or SimulationError.
Json simulate(const Json& scenario, const Outputs& outputs = {});

class Fields;

// Puts every question to `scenario`, which must be noting them, and then throws InputError.
void read_without_simulating(Fields scenario);

}  // namespace gradwire
