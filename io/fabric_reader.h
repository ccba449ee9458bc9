#pragma once

#include "io/fields.h"
#include "topologies/cluster_spec.h"

namespace gradwire {

// Each needs the cluster's nodes, and the fabric its sites too. An explicit fabric's switches are read afterwards.
SitesSpec read_sites(Fields& fields, const ClusterSpec& cluster);
FabricSpec read_fabric(Fields& fields, const ClusterSpec& cluster);

Fault read_fault(Fields& fields);

}  // namespace gradwire
