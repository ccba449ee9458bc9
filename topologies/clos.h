#pragma once

#include "topologies/fabric_shape.h"
#include "topologies/switch_network.h"

namespace gradwire {

// Leaves, spines, cores and the links between sites. A path climbs no higher than it must, and then only descends.
//
// With ECMP every cable is a link. The other routings spread each flow, so that cables which no fault tells apart are
// equally full, and they make one link: a leaf or a pod has one to each spine that a fault touches, and one to all the
// rest. The spines that share links so are a group. A dragonfly that spreads its flows is such a fabric too, whose one
// spine stands for the cables inside a pod.
class Clos : public SwitchNetwork {
 public:
  Clos(const FabricShape& shape, const FabricSpec& spec, const SitesSpec& sites, const std::vector<Fault>& faults);

  const std::vector<double>& rates() const override { return rates_; }
  std::string name(ResourceId link) const override;
  LinkOwner owner_of(ResourceId link) const override;

  int switches_between(int from, int to) const override;
  Duration latency(int from, int to) const override;
  int exits(int from, int to) const override { return static_cast<int>(usable_uplinks(from, to).size()); }
  Route route(int from, int to, uint64_t flow_hash) const override;
  bool spreads_flows() const override { return routing_ != Routing::kEcmp && groups_ > 1; }
  Uses spread(int from, int to) const override;
  AggregationTree aggregation_tree(std::span<const int> leaves) const override;

  // The first link of a leaf and of its pod, as far as there are any.
  Route first_links_above(int leaf) const;

 private:
  // The links that rise from the leaves, or from the pods. Each of those has `width` pairs of one up and one down.
  struct Tier {
    ResourceId first = 0;
    int width = 0;
    std::vector<int> index_of_cable;
    std::vector<int> first_cable_of_spine;  // With the end of the last.
    std::vector<int> first_index_of_group;  // Likewise.

    ResourceId up(int owner, int index) const { return first + 2 * (owner * width + index); }
    ResourceId up_cable(int owner, int cable) const { return up(owner, index_of_cable[cable]); }
    int cables_of(int spine) const { return first_cable_of_spine[spine + 1] - first_cable_of_spine[spine]; }
  };

  void apply(const Fault& fault);
  void group_spines();
  template <class CablesOf, class RateOf>
  Tier add_tier(int owners, CablesOf cables_of, RateOf rate_of);

  int site_of(int leaf) const { return shape_.sites == 1 ? 0 : leaf / shape_.leaves_per_section / shape_.planes; }
  int tiers_between(int from, int to) const;
  Duration latency_over(int tiers) const;
  ResourceId site_link(int from, int to) const;
  double health_of_spine(int pod, int spine) const;
  double health_of_uplink(int leaf, int uplink) const;

  std::vector<int> live_uplinks(int leaf, int spine) const;
  std::vector<int> usable_uplinks(int from, int to) const;
  int hashed_uplink(int from, int to, uint64_t flow_hash) const;
  int hashed_core_cable(int spine, uint64_t flow_hash) const;
  Route hashed_climb(int leaf, uint64_t flow_hash) const;
  [[noreturn]] void fail_to_join(int from, int to) const;

  double rate_to_group(const Tier& tier, int owner, int group) const;
  std::vector<double> shares_of_groups(std::span<const int> leaves, int tiers, bool is_blind) const;
  void add_uses(const Tier& tier, int owner, std::span<const double> shares, Uses& uses) const;
  Uses climb(int leaf, int tiers, std::span<const double> shares) const;

  FabricShape shape_;
  SitesSpec sites_;
  Routing routing_;
  Duration uplink_latency_;
  Duration core_latency_;
  std::vector<int> pod_of_leaf_;
  // What faults leave of each part's speed. All three are empty if there are none.
  std::vector<double> uplink_health_;  // By [leaf * uplinks + uplink].
  std::vector<double> spine_health_;   // By [pod * spines + spine].
  std::vector<bool> is_touched_;       // By a spine's place in its pod.
  bool has_dead_cables_ = false;
  int groups_ = 1;
  std::vector<int> group_of_spine_;
  Tier leaf_links_;
  Tier pod_links_;
  ResourceId first_site_link_ = 0;
  std::vector<double> rates_;
};

}  // namespace gradwire
