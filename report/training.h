#pragma once

#include <string>

#include "scenario/result.h"

namespace gradwire {

// A training result, on one screen.
std::string training_text(const Result& result);

}  // namespace gradwire
