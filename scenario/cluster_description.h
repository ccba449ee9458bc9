#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/aggregation/switchml.h"
#include "models/constants.h"
#include "models/transport/sockets.h"
#include "sim/warning.h"
#include "topologies/cluster.h"

namespace gradwire {

// Values of constants that fit a cluster's measurements as well as its own do.
struct AlternativeConstants {
  std::string name;
  std::map<std::string, double> values;
};

// Everything that a scenario's `cluster` says.
struct ClusterDescription {
  ClusterSpec spec;
  SocketSpec sockets;
  std::optional<SwitchMlSpec> switchml;
  Constants constants;
  std::vector<AlternativeConstants> alternatives;  // Intervals span them.
  std::string nccl_version;                        // What its image ships.
  std::vector<std::string> price_sources;          // With their dates.
  Warnings warnings;                               // From reading it.

  int node_count() const;
  const NodeGroup& group_of(int node) const;
  // The spec with what follows from the rest, such as how fast a proxy thread copies. A Cluster is built from this.
  ClusterSpec hardware() const;
  // Those warnings, and what the files that it was read from left open.
  Warnings assumptions() const;
};

// The first `per_node` GPUs of each of these nodes in turn, until there are `count`.
std::vector<GpuId> gpus_on(const Cluster& cluster, const std::vector<int>& nodes, int per_node, size_t count);

inline constexpr int kMostGpus = 1 << 20;

}  // namespace gradwire
