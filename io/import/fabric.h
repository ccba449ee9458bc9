#pragma once

#include <optional>

#include "io/fields.h"
#include "io/import/hardware.h"

// Fabrics that are given switch by switch, in a scenario or in a file.
namespace gradwire {

// If `written` lists its own fabric, takes the shape of the one that it inherited out of `cluster`.
void drop_replaced_fabric(Json& cluster, const Json& written);

// Reads the `fabric.file` that `cluster` names, if any, and puts what it says of the nodes into `cluster`: over what
// came from a preset, but under the keys that are `written` beside it.
std::optional<FabricListing> load_fabric_file(Json& cluster, const Json& written);

// The fabric's `file`, or its `switches` and `links`, for the spec's nodes. Slower ports are added to its faults.
void read_explicit_fabric(Fields& fabric, std::optional<FabricListing> listing, ClusterSpec& spec);

}  // namespace gradwire
