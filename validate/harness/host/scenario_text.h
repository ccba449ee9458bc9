#pragma once

#include <string>

#include "host/record.h"

namespace probe {

// JSON as gradwire takes it: comments (//, /* */ and #) and a comma before a closing bracket pass, and a repeated key
// does not. Throws BadInput.
Json parse_scenario_text(std::string text);

}  // namespace probe
