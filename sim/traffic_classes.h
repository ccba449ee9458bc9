#pragma once

#include "sim/fair_share.h"

namespace gradwire {

// Rates where each full resource is shared among traffic classes by their weights, as a switch's port is by weighted
// round robin, and within a class by max-min fairness. What one class leaves, the others take.
std::vector<double> rates_by_class(std::span<const Demand> demands, std::span<const double> capacities,
                                   std::span<const double> class_weights);

}  // namespace gradwire
