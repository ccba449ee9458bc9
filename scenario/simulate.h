#pragma once

#include "scenario/outputs.h"
#include "scenario/result.h"
#include "scenario/scenario.h"

namespace gradwire {

// The one way in. It keeps no state and prints nothing, so threads may call it at once. Throws InputError if the
// hardware cannot do what is asked of it, and SimulationError if the work cannot finish.
Result simulate(const Scenario& scenario, const Outputs& outputs = {});

// A training step's seconds from two steps with few micro-batches, for screening. Empty if that would save little.
std::optional<double> estimate_step_seconds(const Scenario& scenario, Memo* memo = nullptr);

}  // namespace gradwire
