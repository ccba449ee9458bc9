#pragma once

#include "io/fields.h"
#include "scenario/scenario.h"

namespace gradwire {

// Checks a scenario and fills in its defaults, reading the files that it names. It simulates nothing. Throws
// InputError.
Scenario read_scenario(const Json& written);

// The same for a scenario whose layout is still to be chosen, and so may be impossible as it stands.
Scenario read_scenario_to_lay_out(const Json& written);

// Puts every question to `scenario`, which must be noting them, and then throws InputError.
void question_scenario(Fields& scenario);

// What was read, with all its defaults. The scenario must be as it was read.
const Json& resolved_json(const Scenario& scenario);

}  // namespace gradwire
