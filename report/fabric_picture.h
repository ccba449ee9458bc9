#pragma once

#include <vector>

#include "io/json.h"
#include "scenario/links.h"

namespace gradwire {

// The load on a cluster's links, cut down to what a page can show however large the cluster is:
// {"nodes", "busiest": a link or null, "tiers": [{"name", "rows"}]}, top tier first. A row is a list of cells
// [from node, to node, highest utilisation, mean utilisation, links, name of the busiest].
Json fabric_picture(const std::vector<LinkLoad>& links, const Cluster& cluster);

}  // namespace gradwire
