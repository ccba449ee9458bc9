#pragma once

#include <functional>
#include <optional>

#include "io/fields.h"
#include "studies/measurements/prediction.h"

// Unlike faults that can each make a training step as slow as was measured, and that one step cannot tell apart.
namespace gradwire {

enum class Slowdown { kKernels, kLaunches, kStalls, kNetwork, kStraggler };
Names names_of(Slowdown);

// The constants that make this part take `factor` times as long. `own` are the cluster's, and `read` names those that
// the healthy run read. Empty for a straggler, which is a fault of one GPU.
ConstantValues slowed_constants(Slowdown part, double factor, const Constants& own, const std::set<std::string>& read);

// The factor at which `excess`, a predicted time over the measured one, is 1. Empty if no plausible factor is enough.
std::optional<double> factor_that_explains(Slowdown part, double healthy_excess,
                                           const std::function<double(double factor)>& excess);

}  // namespace gradwire
