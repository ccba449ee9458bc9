#pragma once

#include "models/nccl/settings.h"
#include "scenario/cluster_description.h"

namespace gradwire {

// Moves the cluster to NCCL's own sockets where NCCL_NET or NCCL_IB_DISABLE would, with a warning.
void apply_network_variables(const nccl::Settings& settings, ClusterDescription& cluster);

}  // namespace gradwire
