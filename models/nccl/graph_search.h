#pragma once

#include <span>
#include <vector>

#include "models/transport/transports.h"

namespace gradwire {
class Memo;
}

namespace gradwire::nccl {

// A NIC and the member that drives it, by their places in the island, so that islands of one shape share a graph.
struct Gateway {
  int member = 0;
  int first_port = 0;
  int ports = 1;

  bool operator==(const Gateway&) const = default;
};

// One channel's way through an island: in by a NIC, past every GPU, and out by a NIC.
struct GraphChannel {
  std::vector<int> order;  // Members.
  Gateway entry;
  Gateway exit;  // If its member is not the last in `order`, that one relays through it (PXN).

  bool operator==(const GraphChannel&) const = default;
};

// What NCCL's graph search finds for the GPUs that a communicator has in one node or NVLink domain.
// Speeds are NCCL's planning figures in GB/s: they choose channels and algorithms, and never give a time.
struct TopoGraph {
  std::vector<GraphChannel> channels;
  double speed = 0;
  double tree_speed = 0;  // Inside the island, where a tree may be given more than the NICs can take.
  Distance intra = Distance::kNvl;
  Distance inter = Distance::kPix;
  bool is_switched = false;      // Every pair of GPUs is joined through NVSwitch.
  std::vector<Gateway> nearest;  // By member: its own NIC.
  std::vector<Gateway> heads;    // Of NVLS: one for each GPU that has a NIC to itself, or each GPU in a lone island.
  double head_speed = 0;
};

// Packs as many channels of one speed into the links as it can, for the speed that gives most in total.
// `leaves_island` says whether the communicator has other islands.
TopoGraph search_graph(const Cluster& cluster, const Transports& transports, const Settings& settings,
                       std::span<const GpuId> members, bool leaves_island, Memo* memo);

}  // namespace gradwire::nccl
