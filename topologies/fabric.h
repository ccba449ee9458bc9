#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topologies/cluster_spec.h"
#include "topologies/link.h"

namespace gradwire {

struct Port {
  int node = 0;
  int nic = 0;
};

struct FabricParts {
  int64_t switches = 0;
  int64_t cables = 0;
  int64_t optics = 0;
};

// The switches between the NICs. Its links are numbered from zero.
//
// Leaves join spines within a pod, and spines join cores across pods; a dragonfly joins the leaves of a pod, and the
// pods, each to each. With ECMP every cable is a link. Adaptive and ideal routing spread each flow over all the
// cables of a bundle, so the bundle is one link. An explicit fabric is a SwitchGraph, and every cable of it a link.
class Fabric {
 public:
  Fabric(const FabricSpec& spec, int nodes, int nics_per_node, Rate port_rate, const std::vector<Fault>& faults);

  const FabricSpec& spec() const { return spec_; }
  size_t link_count() const { return rates_.size(); }
  Rate rate(ResourceId link) const { return Rate(rates_[link]); }
  std::string name(ResourceId link) const;
  // The leaf or the pod that a link belongs to. In an explicit fabric, the lower-numbered of its two switches.
  struct Owner {
    bool is_pod = false;
    int number = 0;

    auto operator<=>(const Owner&) const = default;
  };
  Owner owner_of(ResourceId link) const;

  int leaf_of(Port port) const {
    return graph_ ? graph_->list().switch_of_port[port.node][port.nic]
                  : first_leaves_[port.node] + rail_steps_[port.nic];
  }
  int switches_between(Port from, Port to) const;
  // The links between switches that a flow with this hash takes. Throws InputError if there is no way.
  Route route(Port from, Port to, uint64_t flow_hash) const;
  // Whether a flow takes many links at once, and then its share on each, in place of its route.
  bool spreads_flows() const { return graph_ && is_pooled(); }
  Uses spread(Port from, Port to) const { return graph_.value().spread(leaf_of(from), leaf_of(to)); }
  // What long cables add, one way.
  Duration cable_latency(Port from, Port to) const;

  // Whether, but for faults, a route depends only on which leaves and pods its ends share.
  bool repeats_itself() const;
  // In such a fabric: the first link of a node's leaves, and that of its pod. The rest follow each alike everywhere.
  Route first_links_above(int node) const;

  FabricParts parts() const;

 private:
  // The links of one tier: for each owner (a leaf or a pod), `width` pairs of one up and one down.
  struct Tier {
    ResourceId first = 0;
    int width = 0;

    ResourceId up(int owner, int index) const { return first + 2 * (owner * width + index); }
    ResourceId down(int owner, int index) const { return up(owner, index) + 1; }
  };

  bool is_pooled() const { return spec_.routing != Routing::kEcmp; }
  int pod_of(int leaf) const { return pods_ == 1 ? 0 : leaf / leaves_per_pod_; }
  Tier add_tier(int owners, int width, double rate);
  void add_explicit_links(const std::vector<Fault>& faults);
  void add_hashed_links(const std::vector<double>& health);
  void add_pooled_links(const std::vector<double>& health);
  std::vector<double> uplink_health(const std::vector<Fault>& faults) const;
  int live_uplink(int from_leaf, int to_leaf, uint64_t flow_hash) const;
  Route minimal_dragonfly_route(int from_leaf, int to_leaf, uint64_t flow_hash) const;

  FabricSpec spec_;
  int64_t ports_;
  int rails_;
  int leaves_per_rail_ = 1;
  int leaves_ = 1;
  int leaves_per_pod_ = 1;
  int pods_ = 1;
  int uplinks_ = 1;         // Of each leaf.
  double uplink_rate_ = 0;  // Bytes per second.
  // A port's leaf is the sum of these two, for its node and its NIC. An all-to-all asks for every pair.
  std::vector<int> first_leaves_;
  std::vector<int> rail_steps_;
  Tier leaf_links_;
  Tier pod_links_;
  std::vector<double> rates_;
  std::optional<SwitchGraph> graph_;
};

}  // namespace gradwire
