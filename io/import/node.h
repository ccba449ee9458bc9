#pragma once

#include "io/fields.h"
#include "topologies/cluster_spec.h"

namespace gradwire {

// Reads a `node` object that has a `topology` file. The file gives the devices and how they are joined. For the GPU's
// model, rates and the like the keys beside it come first, then the file, then a guess that is listed as such.
NodeSpec read_imported_node(Fields& node);

// The transport of a cluster that names none: sockets if its node's topology file lists nothing else.
Transport usual_transport(const Json& cluster);

}  // namespace gradwire
