#pragma once

#include <map>

#include "topologies/cluster_spec.h"
#include "topologies/switch_network.h"

namespace gradwire {

// Any switches, with routes over the paths of fewest hops. Cable i is links 2i, from `from` to `to`, and 2i + 1.
class SwitchGraph : public SwitchNetwork {
 public:
  static constexpr int kMostHops = 9;

  SwitchGraph(SwitchList list, Routing routing);

  const std::vector<double>& rates() const override { return rates_; }
  std::string name(ResourceId link) const override;
  LinkOwner owner_of(ResourceId link) const override;

  int switches_between(int from, int to) const override { return hops(from, to) + 1; }
  Duration latency(int from, int to) const override;
  int exits(int from, int to) const override { return static_cast<int>(exits_towards(from, to).size()); }
  Route route(int from, int to, uint64_t flow_hash) const override;
  bool spreads_flows() const override { return routing_ != Routing::kEcmp; }
  Uses spread(int from, int to) const override { return spread(from, to, routing_ == Routing::kSpray); }
  AggregationTree aggregation_tree(std::span<const int> leaves) const override;

 private:
  struct Exit {
    ResourceId link;
    int neighbour;
  };
  // One hop of all the shortest paths between two switches.
  struct Layer {
    double rate = 0;
    size_t switches_reached = 0;
  };

  const std::vector<uint8_t>& distances_to(int target) const;
  int hops(int from, int to) const;
  const std::vector<Exit>& exits_towards(int from, int to) const;
  std::vector<Layer> layers_between(int from, int to) const;
  double narrowest_layer(int from, int to, size_t layers) const;
  const std::vector<double>& shares_by_capacity(int from, int to) const;
  Uses spread(int from, int to, bool is_blind) const;
  std::vector<int> centres_of(std::span<const int> leaves) const;
  AggregationTree lay_tree(std::span<const int> leaves) const;

  SwitchList list_;
  Routing routing_;
  std::vector<double> rates_;
  std::vector<std::vector<Exit>> exits_;
  // These are worked out when first asked for.
  mutable std::vector<std::vector<uint8_t>> distances_;  // By target.
  mutable std::map<std::pair<int, int>, std::vector<Exit>> exits_towards_;
  mutable std::map<std::pair<int, int>, std::vector<double>> shares_;
  mutable std::map<std::vector<int>, AggregationTree> trees_;
};

}  // namespace gradwire
