#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// Each takes a result's `collective`.

// nccl-tests' table, with the algorithm and the bottleneck; then the alternatives, if the points have them.
std::string collective_text(const Json& collective);

// The fastest method at each size, as a file for NCCL's example tuner plugin. The points must have alternatives.
std::string tuner_csv(const Json& collective);

}  // namespace gradwire
