#pragma once

#include "io/fields.h"
#include "scenario/scenario.h"

namespace gradwire {

// Reads a `collective` object for these nodes of the cluster.
CollectiveWorkload read_collective(Fields& fields, const ClusterDescription& cluster, const std::vector<int>& nodes);

}  // namespace gradwire
