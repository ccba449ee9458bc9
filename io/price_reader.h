#pragma once

#include <optional>

#include "io/fields.h"
#include "scenario/cluster_description.h"

namespace gradwire {

// Takes a price and its source out of `base` where `changes`, which is about to be laid over it, gives another price or
// another GPU.
void drop_outdated_price(Json& base, const Json& changes);

// Reads `price_per_node_hour`, which may end in "/gpu", or `price_per_gpu_hour`, and the `price_source` beside it.
void read_price(Fields& owner, NodeGroup& group, ClusterDescription& cluster);

}  // namespace gradwire
