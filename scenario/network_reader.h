#pragma once

#include "models/network.h"
#include "scenario/fields.h"

namespace gradwire {

// Reads a scenario's `seed`, `engine`, `shortcuts` and `nccl`.
NetworkOptions read_network_options(Fields& scenario);

// Takes `count` of the `free` nodes, as the owner's `placement` says, in the order in which ranks fill them.
std::vector<int> read_placement(Fields& owner, std::vector<int>& free, int count, uint64_t seed);

}  // namespace gradwire
