#pragma once

#include <string>

#include "scenario/result.h"

namespace gradwire {

// nccl-tests' table, with the algorithm and the bottleneck; then the alternatives, if the points have them.
std::string collective_text(const CollectiveResult& collective, const Cluster& cluster);

// The fastest method at each size, as a file for NCCL's example tuner plugin. The points must have alternatives.
std::string tuner_csv(const CollectiveResult& collective);

}  // namespace gradwire
