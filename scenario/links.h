#pragma once

#include <optional>
#include <vector>

#include "topologies/cluster.h"

namespace gradwire {

struct LinkLoad {
  ResourceId link = 0;
  double bytes = 0;  // Headers included.
  double utilisation = 0;
};

// Each takes the bytes that every link of the cluster carried.

// Of the links that carried anything.
std::vector<LinkLoad> link_loads(const std::vector<double>& link_bytes, Duration time, const Cluster& cluster);
// The link that was full for the longest. Empty if none carried anything.
std::optional<LinkLoad> busiest_link(const std::vector<double>& link_bytes, Duration time, const Cluster& cluster);
// What all NICs sent.
double fabric_bytes(const std::vector<double>& link_bytes, const Cluster& cluster);

// As in "node 3 NIC 0 out (62% busy)", or "none".
std::string describe(const std::optional<LinkLoad>& load, const Cluster& cluster);

}  // namespace gradwire
