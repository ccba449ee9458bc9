#pragma once

#include <memory>
#include <string>
#include <vector>

#include "topologies/fabric_shape.h"
#include "topologies/switch_network.h"

namespace gradwire {

class Clos;

struct Port {
  int node = 0;
  int nic = 0;
};

// The switches between the NICs: which leaf each port is on, and a SwitchNetwork between those. Its links are numbered
// from zero. All that finds a way throws InputError if there is none.
class Fabric {
 public:
  Fabric(const FabricSpec& spec, int nodes, int nics_per_node, Rate port_rate, const std::vector<Fault>& faults,
         const SitesSpec& sites = {});

  const FabricSpec& spec() const { return spec_; }
  const FabricParts& parts() const { return parts_; }
  size_t link_count() const { return switches_->rates().size(); }
  Rate rate(ResourceId link) const { return Rate(switches_->rates()[link]); }
  std::string name(ResourceId link) const { return switches_->name(link); }
  LinkOwner owner_of(ResourceId link) const { return switches_->owner_of(link); }

  int leaf_of(Port port) const { return leaf_of_port_[port.node * ports_per_node_ + port.nic]; }
  int pod_of(int leaf) const { return shape_ ? shape_->pod_of(leaf) : 0; }
  int switches_between(Port from, Port to) const;
  // What long cables add, one way.
  Duration cable_latency(Port from, Port to) const;
  // The cables that the first leaf can choose among.
  int exits(Port from, Port to) const;
  // The links between switches that a flow with this hash takes.
  Route route(Port from, Port to, uint64_t flow_hash) const;
  // Whether a flow takes many links at once, and then its share on each, in place of its route.
  bool spreads_flows() const { return spreads_flows_; }
  Uses spread(Port from, Port to) const;
  AggregationTree aggregation_tree(std::span<const Port> members) const;

  // Whether, but for faults, a route depends only on which leaves and pods its ends share.
  bool repeats_itself() const;
  // In such a fabric: the first link of a node's leaves, and that of its pod. The rest follow each alike everywhere.
  Route first_links_above(int node) const;

 private:
  void take_list(const std::vector<Fault>& faults);
  void generate(int nodes, int nics_per_node, Rate port_rate, const std::vector<Fault>& faults, const SitesSpec& sites);
  void require_one_plane(Port from, Port to) const;

  FabricSpec spec_;
  int ports_per_node_;
  std::vector<int> leaf_of_port_;
  std::optional<FabricShape> shape_;  // Unless it is explicit.
  std::shared_ptr<const SwitchNetwork> switches_;
  const Clos* clos_ = nullptr;  // The same, if that is what they are.
  bool spreads_flows_ = false;
  FabricParts parts_;
};

}  // namespace gradwire
