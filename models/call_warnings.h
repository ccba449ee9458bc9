#pragma once

#include <optional>

#include "models/group.h"
#include "sim/warning.h"

namespace gradwire {

// Where the cluster's switches could reduce: why they do not serve this call, or what it costs that they do.
Warnings warnings_of_aggregation(const KernelPlan& plan);

// For the engines that have no packets: what they miss of a call that keeps its fullest link busy for so long.
std::optional<Warning> warning_of_queues(const KernelPlan& plan, FullestLink fullest);

}  // namespace gradwire
