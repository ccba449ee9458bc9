#include <algorithm>

#include "models/nccl/reduction_tree.h"
#include "models/nccl/tuner.h"

namespace gradwire::nccl {
namespace {

// Of a block's rate, for one direction.
double tree_share(const ChannelBuilder& builder) {
  const std::string& architecture = builder.cluster().gpu(builder.comm.gpus.front()).architecture;
  return builder.constants().number(builder.constants().name_for("nccl", architecture, "tree.block_share"));
}

std::vector<TreeVertex> chain_through(ChannelBuilder& builder, const Island& island, int channel, bool is_balanced) {
  std::vector<TreeVertex> chain;
  chain.reserve(island.members.size());
  for (const int member : builder.graph_channel(island, channel).order) chain.push_back({island.members[member]});
  if (is_balanced && chain.size() > 2) std::rotate(chain.begin() + 1, chain.end() - 1, chain.end());
  for (size_t i = 1; i < chain.size(); ++i) {
    const ConnectionId up = builder.connect_inside(chain[i].gpu, chain[i - 1].gpu);
    adopt(chain[i - 1], chain[i], up, builder.connect_inside(chain[i - 1].gpu, chain[i].gpu));
  }
  return chain;
}

}  // namespace

// A chain through each island, from the GPU at the NIC; then a binary tree, or reducing switches, over the islands.
void connect_trees(ChannelBuilder& builder) {
  const Communicator& comm = builder.comm;
  const bool in_switches = is_chain_to_switch(builder.choice.method.algorithm);
  // The ring's last GPU is beside the NIC too. It can come second in the chain only if any order will do.
  const bool is_balanced = comm.nodes() > 1 && comm.is_switched && !in_switches && has_balanced_tree(comm);
  // SwitchML is published to reach the line's rate on Volta, which its blocks would miss at a tree's pace.
  const bool is_switchml = builder.choice.method.algorithm == Algorithm::kSwitchMl;
  const double share = is_switchml ? 1 : tree_share(builder);
  builder.wiring().depth = 2 * (comm.most_members - 1 + (in_switches ? 1 : tree_levels(comm) * (is_balanced ? 2 : 1)));
  builder.reserve(size_t{2} * comm.ranks() * builder.choice.channels);

  for (int channel = 0; channel < builder.choice.channels; ++channel) {
    std::vector<std::vector<TreeVertex>> chains;
    chains.reserve(comm.nodes());
    for (const Island& island : comm.islands) chains.push_back(chain_through(builder, island, channel, is_balanced));
    const auto junction = [&](int node, int side) {
      const Island& island = comm.islands[node];
      const GraphChannel& route = builder.graph_channel(island, channel);
      const bool is_second =
          side == 1 && is_balanced && chains[node].size() > 1 && route.exit.member == route.order.back();
      return Junction{endpoint_of(builder.cluster(), island, is_second ? route.exit : route.entry),
                      &chains[node][is_second ? 1 : 0]};
    };
    if (builder.choice.method.algorithm == Algorithm::kSwitchMl) {
      join_by_switchml(builder, channel, junction);
    } else if (in_switches) {
      join_by_switch(builder, junction);
    } else {
      join_by_tree(builder, channel, channel / comm.graph_channels % 2, junction);
    }
    for (const std::vector<TreeVertex>& chain : chains) {
      for (const TreeVertex& vertex : chain) add_workers(builder, vertex, share);
    }
  }
}

}  // namespace gradwire::nccl
