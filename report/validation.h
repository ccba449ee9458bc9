#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// Each takes the result of the function in validate/ that it is named after.
std::string validation_text(const Json& result);
std::string refit_text(const Json& result);

}  // namespace gradwire
