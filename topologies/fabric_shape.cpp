#include "topologies/fabric_shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "sim/error.h"

namespace gradwire {
namespace {

int whole_cables(double exact) { return std::max(1, static_cast<int>(std::lround(exact))); }

int64_t pairs_among(int64_t count) { return count * (count - 1) / 2; }

}  // namespace

FabricShape::FabricShape(const FabricSpec& spec, const SitesSpec& sites_spec, int nodes, int nics, Rate port_rate,
                         bool has_faulty_uplinks)
    : is_dragonfly(spec.kind == FabricKind::kDragonfly), ports(int64_t{nodes} * nics), sites(sites_spec.count) {
  const auto nodes_per_site = static_cast<int>(ceil_div(nodes, sites));
  const int ports_per_node = std::max(1, nics);
  nodes_per_leaf = spec.kind == FabricKind::kSwitch ? nodes_per_site : std::min(spec.nodes_per_leaf, nodes_per_site);
  // Nobody buys a leaf for each rail of a few nodes, unless the scenario speaks of those leaves' uplinks.
  const bool fits_one_switch = nodes_per_leaf == nodes_per_site &&
                               nodes_per_site * ports_per_node <= spec.radix.value_or(FabricSpec::kUsualRadix) &&
                               spec.oversubscription == 1 && spec.uplink_latency == Duration() && !has_faulty_uplinks;
  if (spec.kind == FabricKind::kRail && !fits_one_switch) rails = ports_per_node;
  if (spec.kind == FabricKind::kMultiPlane) planes = ports_per_node;
  leaves_per_section = rails * static_cast<int>(ceil_div(nodes_per_site, nodes_per_leaf));
  leaves_per_pod = spec.leaves_per_pod > 0 ? std::min(spec.leaves_per_pod, leaves_per_section) : leaves_per_section;
  pods_per_section = static_cast<int>(ceil_div(leaves_per_section, leaves_per_pod));
  ports_down = nodes_per_leaf * (ports_per_node / rails / planes);
  if (tiers() == 0) {
    settle_radix(spec, ports_down);
  } else if (is_dragonfly) {
    size_dragonfly(spec, port_rate);
  } else {
    size_clos(spec, port_rate);
  }
}

void FabricShape::settle_radix(const FabricSpec& spec, int64_t needed) {
  radix = spec.radix.value_or(std::max<int>(FabricSpec::kUsualRadix, std::bit_ceil<uint64_t>(needed)));
  if (needed <= radix) return;
  throw InputError("cluster.fabric.radix", std::to_string(radix),
                   fmt::format("a switch of this fabric needs {} ports; raise the radix, or change nodes_per_leaf "
                               "({}) or leaves_per_pod ({})",
                               needed, nodes_per_leaf, leaves_per_pod));
}

void FabricShape::size_clos(const FabricSpec& spec, Rate port_rate) {
  const double ports_up = ports_down / spec.oversubscription;
  uplinks = whole_cables(ports_up);
  pod_uplink_rate = uplink_rate = port_rate * (ports_up / uplinks);
  // A spine's ports for each cable that every leaf of its pod has to it.
  const double ports_per_cable = leaves_per_pod * (1 + (tiers() == 2 ? 1 / spec.core_oversubscription : 0));
  settle_radix(spec, std::max({ports_down + uplinks, whole_cables(ports_per_cable), pods_per_section}));
  cables_per_spine = std::clamp(static_cast<int>(radix / ports_per_cable), 1, uplinks);
  spines = static_cast<int>(ceil_div(uplinks, cables_per_spine));
  pod_uplinks = 1.0 * uplinks * leaves_per_pod / spec.core_oversubscription;
  cables_per_core = radix / pods_per_section;
}

// A balanced dragonfly gives a leaf twice as many ports to its own pod as it has down, and as many as it has down to
// the other pods (Kim et al., ISCA 2008). They are shared out evenly, and what is left over stays empty.
void FabricShape::size_dragonfly(const FabricSpec& spec, Rate port_rate) {
  const auto share_out = [&](double budget, int peers, int& cables, Rate& rate) {
    if (peers == 0) return;
    cables = std::max(1, static_cast<int>(budget / peers));
    rate = port_rate * std::min(1.0, budget / peers);
  };
  const double ports_out = ports_down / spec.oversubscription;
  share_out(2 * ports_out, leaves_per_pod - 1, local_cables, local_rate);
  share_out(ports_out * leaves_per_pod / spec.core_oversubscription, pods_per_section - 1, global_cables,
            pod_uplink_rate);
  pod_uplinks = global_cables * (pods_per_section - 1);
  const int local_ports = local_cables * (leaves_per_pod - 1);
  settle_radix(spec, ports_down + local_ports + static_cast<int64_t>(std::ceil(pod_uplinks / leaves_per_pod)));
  // Spread over all those cables, a flow mostly goes by way of a third leaf, and so takes two.
  cables_per_spine = uplinks = std::max(1, local_ports);
  uplink_rate = local_ports == 0 ? pod_uplink_rate * pod_uplinks : local_rate / (leaves_per_pod > 2 ? 2 : 1);
}

int FabricShape::leaf_of(int site, int node_in_site, int nic) const {
  return (site * planes + nic % planes) * leaves_per_section + node_in_site / nodes_per_leaf * rails + nic % rails;
}

int FabricShape::core_cables_of(int spine) const { return whole_cables(pod_uplinks * leaf_cables_of(spine) / uplinks); }

Rate FabricShape::core_cable_rate(int spine) const {
  return pod_uplink_rate * (pod_uplinks * leaf_cables_of(spine) / uplinks / core_cables_of(spine));
}

// A cable has an optic at each end, except inside a dragonfly's pod, which is copper. Links between sites are rented.
FabricParts FabricShape::parts() const {
  if (ports == 0) return {.radix = radix};
  FabricParts parts{.cables = ports, .radix = radix};
  int64_t copper = 0;
  if (is_dragonfly) {
    const int64_t in_full_pods = leaves_per_section / leaves_per_pod * pairs_among(leaves_per_pod);
    copper = (in_full_pods + pairs_among(leaves_per_section % leaves_per_pod)) * local_cables * sections();
    parts.cables += copper + pairs_among(pods_per_section) * global_cables * sections();
  } else if (tiers() > 0) {
    parts.spines = int64_t{pods()} * spines;
    parts.cables += int64_t{leaves()} * uplinks;
    for (int spine = 0; tiers() == 2 && spine < spines; ++spine) {
      parts.cores += sections() * ceil_div(core_cables_of(spine), cables_per_core);
      parts.cables += int64_t{pods()} * core_cables_of(spine);
    }
  }
  parts.switches = leaves() + parts.spines + parts.cores;
  parts.optics = 2 * (parts.cables - copper);
  return parts;
}

SwitchList dragonfly_cabling(const FabricShape& shape, const FabricSpec& spec) {
  const int leaves = shape.leaves();
  if (shape.sites > 1 || leaves > kMostSwitches) {
    throw InputError(
        "cluster.fabric.routing", "\"ecmp\"",
        fmt::format("a dragonfly is hashed only on one site of up to {} leaves; use \"adaptive\"", kMostSwitches));
  }
  SwitchList list;
  for (int leaf = 0; leaf < leaves; ++leaf) {
    list.names.push_back(fmt::format("leaf {}", leaf));
    for (int other = leaf - leaf % shape.leaves_per_pod; other < leaf; ++other)
      list.cables.insert(list.cables.end(), shape.local_cables, {other, leaf, shape.local_rate, spec.uplink_latency});
  }
  // A pod's leaves take its global cables in turn.
  std::vector<int> laid(shape.pods());
  const auto next_leaf_of = [&](int pod) {
    const int first = pod * shape.leaves_per_pod;
    return first + laid[pod]++ % std::min(shape.leaves_per_pod, leaves - first);
  };
  const Duration latency = spec.uplink_latency + spec.core_latency;
  for (int pod = 0; pod < shape.pods(); ++pod) {
    for (int other = 0; other < pod; ++other) {
      for (int cable = 0; cable < shape.global_cables; ++cable)
        list.cables.push_back({next_leaf_of(other), next_leaf_of(pod), shape.pod_uplink_rate, latency});
    }
  }
  return list;
}

}  // namespace gradwire
