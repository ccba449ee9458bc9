#pragma once

#include <string>

#include "io/json.h"
#include "scenario/cluster_description.h"

namespace gradwire {

// Each kind of node, with its PCIe links and the path from every GPU to every other device, and the fabric's parts.
std::string hardware_text(const ClusterDescription& description);
// The same, with what was assumed. `resolved` is the cluster's object with its defaults.
Json hardware_json(const ClusterDescription& description, const Json& resolved);

}  // namespace gradwire
