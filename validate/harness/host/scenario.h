#pragma once

#include <string>

#include "host/options.h"

namespace probe {

// Takes from a gradwire scenario what real hardware can be told to do. The other keys describe the hardware, and
// are gradwire's to check.
void apply_scenario_file(const std::string& path, Options& options);

}  // namespace probe
