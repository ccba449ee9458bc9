#pragma once

#include "scenario/result.h"

namespace gradwire {

// Warnings that follow from a scenario's settings, whatever its workload.

// The engine's keys that change nothing, and what it leaves out of this fabric.
Warnings engine_caveats(const Scenario& scenario);
// The cluster's keys that change nothing, and fabrics that no measurement covers.
Warnings cluster_caveats(const ClusterDescription& description, const Cluster& cluster);
// What the packet engine left out, given the calls that it played.
Warnings packet_caveats(const Scenario& scenario, const std::vector<PacketCall>& calls);

}  // namespace gradwire
