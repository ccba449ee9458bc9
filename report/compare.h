#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// What `compare` gives, as tables.
std::string comparison_text(const Json& comparison);

}  // namespace gradwire
