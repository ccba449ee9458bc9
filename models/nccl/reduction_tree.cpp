#include "models/nccl/reduction_tree.h"

#include <algorithm>
#include <bit>

#include "models/nccl/binary_tree.h"

namespace gradwire::nccl {

void adopt(TreeVertex& parent, TreeVertex& child, ConnectionId up, ConnectionId down) {
  child.to_parent.push_back(up);
  parent.from_children.push_back(up);
  parent.to_children.push_back(down);
  child.from_parent.push_back(down);
}

void join_by_tree(Layout& layout, int channel, int tree, const std::function<Junction(int, int)>& junction) {
  const int nodes = layout.comm.nodes();
  std::vector<int> children(nodes);
  for (int node = 0; node < nodes; ++node) {
    const int above = tree_parent(tree, node, nodes);
    if (above < 0) continue;
    const Junction child = junction(node, 0);
    // The first GPU already has the parent, so a lone child goes to the second.
    const Junction parent = junction(above, 1 - children[above]++);
    const ConnectionId up = layout.connect_across(child.endpoint, parent.endpoint, channel);
    adopt(*parent.vertex, *child.vertex, up, layout.connect_across(parent.endpoint, child.endpoint, channel));
  }
}

void join_by_switch(Layout& layout, const std::function<Junction(int, int)>& junction) {
  const NetDevice first = junction(0, 0).endpoint.nic;
  int switches_apart = 1;
  for (int node = 0; node < layout.comm.nodes(); ++node) {
    const NetDevice nic = junction(node, 0).endpoint.nic;
    switches_apart = std::max(switches_apart, layout.cluster().fabric().switches_between({first.node, first.first_port},
                                                                                         {nic.node, nic.first_port}));
  }
  // Each tier passes one stream upwards however many it takes in, so only the NICs' links can be full.
  const int tiers = switches_apart / 2 + 1;
  TreeVertex root;
  Path path;
  for (int node = 0; node < layout.comm.nodes(); ++node) {
    const Junction child = junction(node, 0);
    layout.transports().path_to_switch(child.endpoint, tiers, path);
    const ConnectionId up = layout.connect(path);
    layout.transports().path_from_switch(child.endpoint, tiers, path);
    adopt(root, *child.vertex, up, layout.connect(path, false));
  }
  layout.add_switch();
  layout.wiring().add_stage(root.from_children, root.to_children);
}

SwitchMl switchml_of(const Hardware& hardware, const Communicator& comm) {
  const Cluster& cluster = hardware.cluster;
  const auto port_of = [&](const Island& island) {
    const NetDevice nic = endpoint_of(cluster, island, island.graph->segments.front().entry).nic;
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

void join_by_switchml(Layout& layout, int channel, const std::function<Junction(int, int)>& junction) {
  const SwitchMl switchml = switchml_of(layout.hardware(), layout.comm);
  const double widening = layout.choice.widening;
  TreeVertex root;
  Path path;
  for (int node = 0; node < layout.comm.nodes(); ++node) {
    const Junction child = junction(node, 0);
    const auto nic_of = [&](int any) { return layout.segment(layout.comm.islands[node], any).entry.first_port; };
    int sharers = 0;
    for (int other = 0; other < layout.choice.channels; ++other) sharers += nic_of(other) == nic_of(channel) ? 1 : 0;
    const auto connect = [&](bool outward) {
      layout.transports().staged_path(child.endpoint, outward, widening, switchml.overhead(), path);
      path.wire.cap = switchml.rate() * child.endpoint.nic.ports / sharers / widening;
      // Before any value leaves, the workers spend a round trip agreeing on exponents.
      path.timing.latency = switchml.round_trip() * (outward ? 1.5 : 0.5);
      path.timing.streams = outward;
      return layout.connect(path);
    };
    const ConnectionId up = connect(true);
    adopt(root, *child.vertex, up, connect(false));
  }
  layout.add_switch();
  layout.wiring().add_stage(root.from_children, root.to_children);
}

void add_workers(Layout& layout, const TreeVertex& vertex, double share) {
  Wiring& wiring = layout.wiring();
  if (vertex.to_parent.empty()) {
    layout.add_block(vertex.gpu, std::max(1.0, share));
    wiring.add_stage(vertex.from_children, vertex.to_children);
    return;
  }
  layout.add_block(vertex.gpu, share);
  wiring.add_stage(vertex.from_children, vertex.to_parent);
  layout.add_block(vertex.gpu, share);
  wiring.add_stage(vertex.from_parent, vertex.to_children);
}

int tree_levels(const Communicator& comm) { return std::bit_width(static_cast<unsigned>(comm.nodes() - 1)); }

}  // namespace gradwire::nccl
