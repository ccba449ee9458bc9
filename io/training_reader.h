#pragma once

#include "io/fields.h"
#include "scenario/scenario.h"

namespace gradwire {

// Reads a `training` object for these nodes of the cluster. An impossible layout is noted, not thrown.
TrainingWorkload read_training(Fields& training, const ClusterDescription& cluster, const std::vector<int>& nodes);

}  // namespace gradwire
