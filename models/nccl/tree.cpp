#include <algorithm>

#include "models/nccl/reduction_tree.h"
#include "models/nccl/tuner.h"

namespace gradwire::nccl {
namespace {

std::vector<TreeVertex> chain_through(Layout& layout, const Island& island, int channel, bool is_balanced) {
  std::vector<TreeVertex> chain;
  chain.reserve(island.members.size());
  for (const int member : layout.segment(island, channel).order) chain.push_back({island.members[member]});
  if (is_balanced && chain.size() > 2) std::rotate(chain.begin() + 1, chain.end() - 1, chain.end());
  for (size_t i = 1; i < chain.size(); ++i) {
    const ConnectionId up = layout.connect_inside(chain[i].gpu, chain[i - 1].gpu);
    adopt(chain[i - 1], chain[i], up, layout.connect_inside(chain[i - 1].gpu, chain[i].gpu));
  }
  return chain;
}

}  // namespace

// A chain through each island, from the GPU at the NIC; then a binary tree, or reducing switches, over the islands.
void lay_trees(Layout& layout) {
  const Communicator& comm = layout.comm;
  const bool in_switches = is_chain_to_switch(layout.choice.method.algorithm);
  // The ring's last GPU is beside the NIC too. It can come second in the chain only if any order will do.
  const bool is_balanced = comm.nodes() > 1 && comm.is_switched && !in_switches && has_balanced_tree(comm);
  const double share = layout.constants().number("nccl.tree.block_share");
  layout.wiring().depth = 2 * (comm.most_members - 1 + (in_switches ? 1 : tree_levels(comm) * (is_balanced ? 2 : 1)));

  for (int channel = 0; channel < layout.choice.channels; ++channel) {
    std::vector<std::vector<TreeVertex>> chains;
    chains.reserve(comm.nodes());
    for (const Island& island : comm.islands) chains.push_back(chain_through(layout, island, channel, is_balanced));
    const auto junction = [&](int node, int side) {
      const Island& island = comm.islands[node];
      const Segment& segment = layout.segment(island, channel);
      const bool is_second =
          side == 1 && is_balanced && chains[node].size() > 1 && segment.exit.member == segment.order.back();
      return Junction{endpoint_of(layout.cluster(), island, is_second ? segment.exit : segment.entry),
                      &chains[node][is_second ? 1 : 0]};
    };
    if (layout.choice.method.algorithm == Algorithm::kSwitchMl) {
      join_by_switchml(layout, channel, junction);
    } else if (in_switches) {
      join_by_switch(layout, junction);
    } else {
      join_by_tree(layout, channel, channel / comm.segments % 2, junction);
    }
    for (const std::vector<TreeVertex>& chain : chains) {
      for (const TreeVertex& vertex : chain) add_workers(layout, vertex, share);
    }
  }
}

}  // namespace gradwire::nccl
