#pragma once

#include <string>

#include "scenario/result.h"

namespace gradwire {

// A trace's result, for a terminal.
std::string trace_text(const Result& result);

}  // namespace gradwire
