#include "models/nccl/reduction_tree.h"

#include <algorithm>
#include <bit>

#include "models/nccl/binary_tree.h"

namespace gradwire::nccl {
namespace {

// The scale of a primitive that moves only its island's shard in this operation.
double shard_if(const ChannelBuilder& builder, Op op) { return builder.op == op ? 1.0 / builder.comm.nodes() : 1; }

}  // namespace

void adopt(TreeVertex& parent, TreeVertex& child, ConnectionId up, ConnectionId down) {
  child.to_parent.push_back(up);
  parent.from_children.push_back(up);
  parent.to_children.push_back(down);
  child.from_parent.push_back(down);
}

void join_by_tree(ChannelBuilder& builder, int channel, int tree, const std::function<Junction(int, int)>& junction) {
  const int nodes = builder.comm.nodes();
  std::vector<int> children(nodes);
  for (int node = 0; node < nodes; ++node) {
    const int above = tree_parent(tree, node, nodes);
    if (above < 0) continue;
    const Junction child = junction(node, 0);
    // The first GPU already has the parent, so a lone child goes to the second.
    const Junction parent = junction(above, 1 - children[above]++);
    const ConnectionId up = builder.connect_across(child.endpoint, parent.endpoint, channel);
    adopt(*parent.vertex, *child.vertex, up, builder.connect_across(parent.endpoint, child.endpoint, channel));
  }
}

void join_by_switch(ChannelBuilder& builder, const std::function<Junction(int, int)>& junction) {
  const NetDevice first = junction(0, 0).endpoint.nic;
  int switches_apart = 1;
  for (int node = 0; node < builder.comm.nodes(); ++node) {
    const NetDevice nic = junction(node, 0).endpoint.nic;
    switches_apart = std::max(switches_apart, builder.cluster().fabric().switches_between(
                                                  {first.node, first.first_port}, {nic.node, nic.first_port}));
  }
  // Each tier passes one stream upwards however many it takes in, so only the NICs' links can be full.
  const int tiers = switches_apart / 2 + 1;
  TreeVertex root;
  Path path;
  for (int node = 0; node < builder.comm.nodes(); ++node) {
    const Junction child = junction(node, 0);
    builder.transports().path_to_switch(child.endpoint, tiers, path);
    const ConnectionId up = builder.connect(path);
    builder.transports().path_from_switch(child.endpoint, tiers, path);
    adopt(root, *child.vertex, up, builder.connect(path, false));
  }
  builder.add_switch();
  builder.wiring().add_primitive(root.from_children, root.to_children, 1, shard_if(builder, Op::kReduceScatter));
}

SwitchMl switchml_of(const Hardware& hardware, const Communicator& comm) {
  const Cluster& cluster = hardware.cluster;
  const auto port_of = [&](const Island& island) {
    const NetDevice nic = endpoint_of(cluster, island, island.graph->channels.front().entry).nic;
    return Port{nic.node, nic.first_port};
  };
  const Port first = port_of(comm.islands.front());
  int switches_apart = 1;
  Rate slowest(kUnlimited);
  for (const Island& island : comm.islands) {
    const Port port = port_of(island);
    switches_apart = std::max(switches_apart, cluster.fabric().switches_between(first, port));
    slowest = std::min(slowest, cluster.node(port.node).spec().nic_rate);
  }
  return {hardware.switchml, hardware.constants, slowest, comm.nodes(), switches_apart / 2 + 1};
}

void join_by_switchml(ChannelBuilder& builder, int channel, const std::function<Junction(int, int)>& junction) {
  const SwitchMl switchml = switchml_of(builder.hardware(), builder.comm);
  const double widening = builder.choice.widening;
  TreeVertex root;
  Path path;
  for (int node = 0; node < builder.comm.nodes(); ++node) {
    const Junction child = junction(node, 0);
    const auto nic_of = [&](int any) {
      return builder.graph_channel(builder.comm.islands[node], any).entry.first_port;
    };
    int sharers = 0;
    for (int other = 0; other < builder.choice.channels; ++other) sharers += nic_of(other) == nic_of(channel) ? 1 : 0;
    const auto connect = [&](bool outward) {
      builder.transports().staged_path(child.endpoint, outward, widening, switchml.overhead(), path);
      path.wire.cap = switchml.rate() * child.endpoint.nic.ports / sharers / widening;
      // Before any value leaves, the workers spend a round trip agreeing on exponents.
      path.timing.latency = switchml.round_trip() * (outward ? 1.5 : 0.5);
      path.timing.streams = outward;
      return builder.connect(path);
    };
    const ConnectionId up = connect(true);
    adopt(root, *child.vertex, up, connect(false));
  }
  builder.add_switch();
  builder.wiring().add_primitive(root.from_children, root.to_children);
}

void add_workers(ChannelBuilder& builder, const TreeVertex& vertex, double share) {
  Wiring& wiring = builder.wiring();
  // A block reads or writes its buffers one after another: its own and one for each child, where a ring has two.
  const double buffers = 1 + std::max<double>({1, 1.0 * vertex.from_children.size(), 1.0 * vertex.to_children.size()});
  share *= 2 / buffers;
  if (vertex.to_parent.empty()) {
    builder.add_block(vertex.gpu, 2 * share);
    wiring.add_primitive(vertex.from_children, vertex.to_children);
    return;
  }
  // Of what passes a head, an all-gather takes only its own shard up, and a reduce-scatter only that down.
  builder.add_block(vertex.gpu, share);
  wiring.add_primitive(vertex.from_children, vertex.to_parent, 1, shard_if(builder, Op::kAllGather));
  builder.add_block(vertex.gpu, share);
  wiring.add_primitive(vertex.from_parent, vertex.to_children, 1, shard_if(builder, Op::kReduceScatter));
}

int tree_levels(const Communicator& comm) { return std::bit_width(static_cast<unsigned>(comm.nodes() - 1)); }

}  // namespace gradwire::nccl
