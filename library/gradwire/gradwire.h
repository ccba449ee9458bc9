#pragma once

#include <string>
#include <string_view>

namespace gradwire {

// Simulates a scenario, given as JSON text, and returns the JSON that `gradwire run --json` prints for it.
// It keeps no state and prints nothing, so threads may call it at once.
//
// Throws std::invalid_argument, naming the key, the value and the fix, if the scenario is wrong, and
// std::runtime_error if the simulation cannot finish.
std::string run(std::string_view scenario);

}  // namespace gradwire
