#include "topologies/fabric.h"

#include <fmt/core.h>

#include <algorithm>

#include "sim/error.h"
#include "topologies/clos.h"
#include "topologies/switch_graph.h"

namespace gradwire {
namespace {

FabricParts parts_of(const SwitchList& list) {
  std::vector<int> ports(list.names.size());
  int64_t cables = std::ssize(list.cables);
  for (const SwitchList::Cable& cable : list.cables) ++ports[cable.from], ++ports[cable.to];
  for (const std::vector<int>& switches : list.switch_of_port) {
    for (const int leaf : switches) ++ports[leaf], ++cables;
  }
  return {std::ssize(ports), cables, 2 * cables, ports.empty() ? 0 : std::ranges::max(ports)};
}

}  // namespace

Fabric::Fabric(const FabricSpec& spec, int nodes, int nics_per_node, Rate port_rate, const std::vector<Fault>& faults,
               const SitesSpec& sites)
    : spec_(spec),
      ports_per_node_(std::max(1, nics_per_node)),
      leaf_of_port_(static_cast<size_t>(nodes) * ports_per_node_) {
  if (spec_.kind == FabricKind::kExplicit) {
    take_list(faults);
  } else {
    generate(nodes, nics_per_node, port_rate, faults, sites);
  }
  spreads_flows_ = switches_->spreads_flows();
}

void Fabric::take_list(const std::vector<Fault>& faults) {
  if (std::ranges::any_of(faults, &Fault::is_between_switches))
    throw InputError("cluster.faults", "in an explicit fabric, lower a link's rate or remove it where it is listed");
  const std::vector<std::vector<int>>& switches = spec_.switches.switch_of_port;
  for (int node = 0; node < std::min<int64_t>(std::ssize(switches), std::ssize(leaf_of_port_) / ports_per_node_);
       ++node)
    std::ranges::copy(switches[node], leaf_of_port_.begin() + int64_t{node} * ports_per_node_);
  parts_ = parts_of(spec_.switches);
  switches_ = std::make_shared<SwitchGraph>(std::move(spec_.switches), spec_.routing);
}

void Fabric::generate(int nodes, int nics_per_node, Rate port_rate, const std::vector<Fault>& faults,
                      const SitesSpec& sites) {
  const bool has_faults = std::ranges::any_of(faults, &Fault::is_between_switches);
  const FabricShape& shape = shape_.emplace(spec_, sites, nodes, nics_per_node, port_rate, has_faults);
  for (int node = 0, in_site = 0; node < nodes; ++node, ++in_site) {
    const int site = sites.site_of(node, nodes);
    if (node > 0 && site != sites.site_of(node - 1, nodes)) in_site = 0;
    for (int nic = 0; nic < ports_per_node_; ++nic)
      leaf_of_port_[node * ports_per_node_ + nic] = shape.leaf_of(site, in_site, nic);
  }
  parts_ = shape.parts();
  if (shape.is_dragonfly && spec_.routing == Routing::kEcmp) {
    if (has_faults)
      throw InputError("cluster.faults", "a dragonfly's links can fail only if its routing is not \"ecmp\"");
    switches_ = std::make_shared<SwitchGraph>(dragonfly_cabling(shape, spec_), spec_.routing);
    return;
  }
  auto clos = std::make_shared<Clos>(shape, spec_, sites, faults);
  clos_ = clos.get();
  switches_ = std::move(clos);
}

void Fabric::require_one_plane(Port from, Port to) const {
  if (spec_.kind != FabricKind::kMultiPlane || from.nic == to.nic) return;
  throw InputError("cluster.fabric.kind",
                   fmt::format("on \"multi-plane\", NIC {} of node {} cannot reach NIC {} of node {} and no "
                               "GPU can relay; use \"rail\"",
                               from.nic, from.node, to.nic, to.node));
}

int Fabric::switches_between(Port from, Port to) const {
  return leaf_of(from) == leaf_of(to) ? 1 : switches_->switches_between(leaf_of(from), leaf_of(to));
}

Duration Fabric::cable_latency(Port from, Port to) const {
  return leaf_of(from) == leaf_of(to) ? Duration() : switches_->latency(leaf_of(from), leaf_of(to));
}

int Fabric::exits(Port from, Port to) const {
  return leaf_of(from) == leaf_of(to) ? 1 : std::max(1, switches_->exits(leaf_of(from), leaf_of(to)));
}

Route Fabric::route(Port from, Port to, uint64_t flow_hash) const {
  if (leaf_of(from) == leaf_of(to)) return {};
  require_one_plane(from, to);
  return switches_->route(leaf_of(from), leaf_of(to), flow_hash);
}

Uses Fabric::spread(Port from, Port to) const {
  if (leaf_of(from) == leaf_of(to)) return {};
  require_one_plane(from, to);
  return switches_->spread(leaf_of(from), leaf_of(to));
}

AggregationTree Fabric::aggregation_tree(std::span<const Port> members) const {
  std::vector<int> leaves;
  leaves.reserve(members.size());
  for (const Port port : members) {
    require_one_plane(members.front(), port);
    leaves.push_back(leaf_of(port));
  }
  std::ranges::sort(leaves);
  leaves.erase(std::unique(leaves.begin(), leaves.end()), leaves.end());
  return leaves.size() < 2 ? AggregationTree() : switches_->aggregation_tree(leaves);
}

bool Fabric::repeats_itself() const {
  if (!shape_ || clos_ == nullptr || shape_->sites > 1) return false;
  if (shape_->leaves() == 1) return true;
  return spec_.routing != Routing::kEcmp && shape_->planes == 1 &&
         (shape_->pods() == 1 || shape_->leaves_per_pod % shape_->rails == 0);
}

Route Fabric::first_links_above(int node) const {
  precondition(repeats_itself(), "only in a fabric that repeats itself do links follow alike");
  return clos_->first_links_above(leaf_of({node, 0}));
}

}  // namespace gradwire
