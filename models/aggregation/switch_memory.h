#pragma once

#include "models/aggregation/switchml.h"
#include "topologies/cluster.h"

namespace gradwire {

// Each NIC of a node is a worker in a pool of its own, and a switch's slots are split among the pools that cross it.
// Cuts `spec.slots` to what the fullest switch leaves a pool, and then returns a warning that says so.
std::optional<Warning> fit_pools_to_switches(SwitchMlSpec& spec, const Cluster& cluster);

}  // namespace gradwire
