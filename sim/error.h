#pragma once

#include <stdexcept>

namespace gradwire {

// The user's input cannot be simulated. The message names the key, the value and the fix.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The input was valid, but the simulation could not finish.
class SimulationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace gradwire
