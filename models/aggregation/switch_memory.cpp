#include "models/aggregation/switch_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

namespace gradwire {
namespace {

int most_pools_on_a_switch(const Cluster& cluster) {
  int most = 1;
  std::map<int, int> cards_on_leaf;
  for (int node = 0; node < cluster.node_count(); ++node) {
    const NodeSpec& spec = cluster.node(node).spec();
    cards_on_leaf.clear();
    for (int nic = 0; nic < spec.nics; nic += spec.ports_per_card)
      most = std::max(most, ++cards_on_leaf[cluster.fabric().leaf_of({node, nic})]);
  }
  return most;
}

}  // namespace

std::optional<Warning> fit_pools_to_switches(SwitchMlSpec& spec, const Cluster& cluster) {
  if (cluster.spec().aggregation != Aggregation::kSwitchml) return std::nullopt;
  const int pools = most_pools_on_a_switch(cluster);
  const int room = std::max(1, SwitchMlSpec::kMostSlots / pools);
  if (spec.slots <= room) return std::nullopt;
  return Warning{
      Warning::Code::kAdjusted,
      fmt::format("{} pools share a switch's {} slots, so each has {} and not the {} of cluster.switchml.slots", pools,
                  SwitchMlSpec::kMostSlots, room, std::exchange(spec.slots, room))};
}

}  // namespace gradwire
