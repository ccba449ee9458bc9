#pragma once

#include <vector>

#include "io/model_reader.h"
#include "topologies/cluster_spec.h"

namespace gradwire {

// Reads the keys of `training` that make up the run's TrainingStack, but for its framework. That, its model, its
// layout and its batch are read first. `nodes` has the group of each node that the run uses.
void read_stack(Fields& training, const DescribedModel& model, const std::vector<const NodeGroup*>& nodes,
                const Constants& constants, TrainingRun& run, Warnings& warnings);

}  // namespace gradwire
