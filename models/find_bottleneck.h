#pragma once

#include "models/engine/engine.h"

namespace gradwire {

// Names what holds back a call that `engine` has timed, by comparing its cost with the bound that each cause sets.
Bottleneck find_bottleneck(Engine& engine, const KernelPlan& plan, const Cost& cost);

}  // namespace gradwire
