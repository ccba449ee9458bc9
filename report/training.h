#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// A result that has `training`, on one screen.
inline std::string training_text(const Json& /*result*/) { return "training is not modelled yet\n"; }

}  // namespace gradwire
