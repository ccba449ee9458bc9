#include "models/nccl/reduction_tree.h"

#include <algorithm>
#include <bit>

#include "models/nccl/binary_tree.h"

namespace gradwire::nccl {
namespace {

// The scale of a primitive that moves only its island's shard in this operation.
double shard_if(const ChannelBuilder& builder, Op op) { return builder.op == op ? 1.0 / builder.comm.nodes() : 1; }

std::vector<Port> ports_of(const Communicator& comm, const std::function<NetDevice(int)>& nic_of_island) {
  std::vector<Port> ports;
  ports.reserve(comm.nodes());
  for (int island = 0; island < comm.nodes(); ++island) {
    const NetDevice nic = nic_of_island(island);
    ports.push_back({nic.node, nic.first_port});
  }
  return ports;
}

// All the switches of a tree keep in step, so they are one worker. It takes the links between them as it reads its
// first member's slice, and the opposite links as it writes that member's sum.
void add_switch_links(const Cluster& cluster, const AggregationTree& tree, bool upwards, double overhead, Path& path) {
  for (const Use& use : tree.upwards) {
    const ResourceId link = cluster.first_fabric_link() + (upwards ? use.resource : use.resource ^ 1);
    (upwards ? path.load : path.store).uses.push_back({link, use.coefficient * overhead});
  }
}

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
    // Except at the root, the first GPU already has the parent, so a lone child goes to the second.
    const bool is_root = tree_parent(tree, above, nodes) < 0;
    const Junction parent = junction(above, is_root ? 0 : 1 - children[above]++);
    const ConnectionId up = builder.connect_across(child.endpoint, parent.endpoint, channel);
    adopt(*parent.vertex, *child.vertex, up, builder.connect_across(parent.endpoint, child.endpoint, channel));
  }
}

void join_by_switch(ChannelBuilder& builder, const std::function<Junction(int, int)>& junction) {
  const Fabric& fabric = builder.cluster().fabric();
  const std::vector<Port> ports = ports_of(builder.comm, [&](int node) { return junction(node, 0).endpoint.nic; });
  const AggregationTree tree = fabric.aggregation_tree(ports);
  // The subnet manager does not know how long cables are, so the root may lie at one end of the longest path.
  Duration to_root = tree.latency;
  for (const Port port : ports) to_root = std::max(to_root, fabric.cable_latency(ports.front(), port));
  TreeVertex root;
  Path path;
  for (int node = 0; node < builder.comm.nodes(); ++node) {
    const Junction child = junction(node, 0);
    const auto connect = [&](bool upwards) {
      if (node == 0) add_switch_links(builder.cluster(), tree, upwards, builder.transports().network_overhead(), path);
      path.timing.latency += to_root;
      path.timing.credit_latency += to_root;
      return builder.connect(path, upwards);
    };
    builder.transports().path_to_switch(child.endpoint, tree.switches, path);
    const ConnectionId up = connect(true);
    builder.transports().path_from_switch(child.endpoint, tree.switches, path);
    adopt(root, *child.vertex, up, connect(false));
  }
  builder.add_switch();
  builder.wiring().add_primitive(root.from_children, root.to_children, 1, shard_if(builder, Op::kReduceScatter));
}

SwitchMl switchml_of(const Hardware& hardware, const Communicator& comm) {
  const Cluster& cluster = hardware.cluster;
  const std::vector<Port> ports = ports_of(comm, [&](int node) {
    const Island& island = comm.islands[node];
    return endpoint_of(cluster, island, island.graph->channels.front().entry).nic;
  });
  Rate slowest(kUnlimited);
  for (const Port port : ports) slowest = std::min(slowest, cluster.node(port.node).spec().nic_rate);
  const AggregationTree tree = cluster.fabric().aggregation_tree(ports);
  return {hardware.switchml, hardware.constants, slowest, comm.nodes(), tree.switches, tree.latency};
}

void join_by_switchml(ChannelBuilder& builder, int channel, const std::function<Junction(int, int)>& junction) {
  const SwitchMl switchml = switchml_of(builder.hardware(), builder.comm);
  const double widening = builder.choice.widening;
  const AggregationTree tree = builder.cluster().fabric().aggregation_tree(
      ports_of(builder.comm, [&](int node) { return junction(node, 0).endpoint.nic; }));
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
      if (node == 0) add_switch_links(builder.cluster(), tree, outward, widening * switchml.overhead(), path);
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
  builder.add_half_block(vertex.gpu, share);
  wiring.add_primitive(vertex.from_children, vertex.to_parent, 1, shard_if(builder, Op::kAllGather));
  builder.add_half_block(vertex.gpu, share);
  wiring.add_primitive(vertex.from_parent, vertex.to_children, 1, shard_if(builder, Op::kReduceScatter));
}

int tree_levels(const Communicator& comm) { return std::bit_width(static_cast<unsigned>(comm.nodes() - 1)); }

}  // namespace gradwire::nccl
