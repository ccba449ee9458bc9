#pragma once

#include "models/network.h"
#include "scenario/fields.h"

namespace gradwire {

// Everything that a scenario's `cluster` says.
struct ClusterSection {
  ClusterSpec spec;
  SocketSpec sockets;
  SwitchMlSpec switchml;
  Constants constants;
  std::string nccl_version;  // What its image ships.
};

// Without `cluster.nodes`, there are as many nodes as `gpus_wanted` takes.
ClusterSection read_cluster(Fields& scenario, int gpus_wanted);

// The hardware that a `cluster` object describes, for callers that need it before they have a scenario.
ClusterSpec cluster_spec_of(const Json& cluster, int gpus_wanted = 0);

// A name or a path in place of a cluster is short for its `from`.
Json cluster_object(const Json& written);

Names transport_names();

// What the hardware's files left open, for a result's warnings.
std::vector<std::string> assumptions_of(const ClusterSpec& spec);

inline constexpr int kMostGpus = 1 << 20;

}  // namespace gradwire
