#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// What `plan` returned, for a terminal, without its warnings.
std::string plan_text(const Json& plan);

}  // namespace gradwire
