#pragma once

#include <stdexcept>

namespace probe {

// A fault in the arguments or the scenario: exit status 2. Every other exception gives 1.
struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace probe
