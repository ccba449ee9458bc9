#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// A result's `trace`, for a terminal.
std::string trace_text(const Json& trace);

}  // namespace gradwire
