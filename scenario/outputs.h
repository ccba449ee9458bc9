#pragma once

#include <cstddef>
#include <functional>

namespace gradwire {

class Memo;

// Extras that make a result large or slow to get, and so are left out unless asked for.
struct Outputs {
  bool timeline = false;
  bool links = false;
  bool explanation = false;    // What each other algorithm and protocol would have taken.
  bool network_cost = true;    // A training step's further runs: on an infinitely fast network, and for its budget.
  bool network_error = false;  // Two more, for TrainingResult::step_by_network_error_s.
  // Cuts the timeline down to one rank of each pipeline stage.
  bool brief_timeline = false;
  // Is told how many packets the packet engine has played, and of how many.
  std::function<void(size_t, size_t)> progress;
  Memo* memo = nullptr;  // Shared by the simulations of a study. It changes no result.
};

}  // namespace gradwire
