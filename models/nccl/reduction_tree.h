#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>

#include "models/nccl/channel_builder.h"

namespace gradwire::nccl {

// The connections of a GPU that reduces towards a root and broadcasts back.
struct TreeVertex {
  struct Connections : boost::container::small_vector<ConnectionId, 3> {
    operator std::span<const ConnectionId>() const { return {data(), size()}; }  // NOLINT(*-explicit-*)
  };

  GpuId gpu = 0;
  Connections from_children;
  Connections to_children;
  Connections to_parent;  // None at the root.
  Connections from_parent;
};

void adopt(TreeVertex& parent, TreeVertex& child, ConnectionId up, ConnectionId down);

// Where an island meets the network.
struct Junction {
  Endpoint endpoint;
  TreeVertex* vertex = nullptr;
};

// Joins the islands by one of the two binary trees. `junction(island, 0)` takes the parent and the first child, and
// `junction(island, 1)` the second.
void join_by_tree(ChannelBuilder& builder, int channel, int tree, const std::function<Junction(int, int)>& junction);
// Joins them through switches that reduce (CollNet).
void join_by_switch(ChannelBuilder& builder, const std::function<Junction(int, int)>& junction);
// Joins them through SwitchML: each NIC is a worker, in one pool with the like NICs of the other islands.
void join_by_switchml(ChannelBuilder& builder, int channel, const std::function<Junction(int, int)>& junction);
SwitchMl switchml_of(const Hardware& hardware, const Communicator& comm);

// The way up and the way down run at once, each on `share` of a thread block.
void add_workers(ChannelBuilder& builder, const TreeVertex& vertex, double share);

// Connections from the deepest island to the root.
int tree_levels(const Communicator& comm);

}  // namespace gradwire::nccl
