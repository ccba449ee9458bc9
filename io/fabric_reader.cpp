#include "io/fabric_reader.h"

#include <fmt/core.h>

#include <cmath>

#include "io/names.h"
#include "scenario/cluster_description.h"

namespace gradwire {
namespace {

constexpr Range kIndex{0, kMostGpus};
constexpr Range kOversubscriptions{0.1, 1e4};
constexpr Range kCableSeconds{0, 10};
constexpr size_t kMostTrafficClasses = 16;

// Half of a leaf's ports face down, or a quarter in a dragonfly.
int usual_nodes_per_leaf(FabricKind kind, int radix, int nics) {
  const bool has_rails = kind == FabricKind::kRail || kind == FabricKind::kMultiPlane;
  return std::max(1, radix / (kind == FabricKind::kDragonfly ? 4 : 2) / (has_rails ? 1 : nics));
}

int usual_leaves_per_pod(const FabricSpec& fabric, int radix, int nodes, int nics) {
  const int blocks = static_cast<int>(ceil_div(nodes, fabric.nodes_per_leaf));
  const int rails = fabric.kind == FabricKind::kRail ? nics : 1;
  if (fabric.kind == FabricKind::kFatTree || fabric.kind == FabricKind::kDragonfly)
    return std::min(radix / 2, static_cast<int>(std::ceil(std::sqrt(blocks))));
  // Two tiers reach as many leaves as a spine has ports; beyond that a third is needed.
  return blocks * rails <= radix ? 0 : std::max(1, radix / 2 / rails) * rails;
}

void read_traffic_classes(Fields& fields, FabricSpec& fabric) {
  Fields& weights = fields.object("traffic_classes");
  for (const std::string& name : weights.keys())
    fabric.traffic_classes.push_back({name, weights.number(name, {1e-3, 1e6})});
  if (fabric.traffic_classes.size() > kMostTrafficClasses)
    fields.fail("traffic_classes", fmt::format("name at most {}", kMostTrafficClasses));
}

}  // namespace

SitesSpec read_sites(Fields& fields, const ClusterSpec& cluster) {
  SitesSpec sites{.count = static_cast<int>(fields.integer("count", {1, 64}))};
  if (sites.count > 1 || fields.has("round_trip"))
    sites.round_trip = seconds(fields.seconds("round_trip", kCableSeconds));
  if (sites.count > 1 || fields.has("rate")) sites.rate = fields.rate("rate");
  const int nodes = cluster.node_count();
  const int domain_nodes = std::max(1, cluster.nvlink_domain / cluster.groups.front().node.gpus);
  if (sites.count > 1 && domain_nodes > 1 && nodes % (sites.count * domain_nodes) != 0) {
    fields.fail("count", fmt::format("an NVLink domain cannot span sites; make cluster.nodes a multiple of {}",
                                     sites.count * domain_nodes));
  }
  return sites;
}

FabricSpec read_fabric(Fields& fields, const ClusterSpec& cluster) {
  FabricSpec fabric;
  const bool is_listed = fields.has("file") || fields.has("switches");
  fabric.kind = read_choice<FabricKind>(fields, "kind", is_listed ? FabricKind::kExplicit : FabricKind::kRail);
  if (is_listed != (fabric.kind == FabricKind::kExplicit))
    fields.fail("kind", "\"explicit\" goes with \"file\" or \"switches\", and they with no other kind");
  if (is_listed && cluster.sites.count > 1)
    fields.fail("kind",
                "cluster.sites needs a generated fabric; in an explicit one, list the long links with their latency");
  fabric.routing = fields.choice<Routing>("routing", {"ecmp", "adaptive", "ideal", "spray"}, Routing::kAdaptive);
  fabric.mtu = fields.bytes("mtu", {128, 65536}, fabric.mtu);
  if (fields.has("traffic_classes")) read_traffic_classes(fields, fabric);
  if (is_listed) return fabric;

  // Left out, it grows with the fabric, so the resolved scenario leaves it out too.
  if (fields.has("radix")) fabric.radix = fields.integer("radix", {4, kMostGpus});
  const int radix = fabric.radix.value_or(FabricSpec::kUsualRadix);
  int nics = 1;
  for (const NodeGroup& group : cluster.groups) nics = std::max(nics, group.node.nics);
  const auto nodes = static_cast<int>(ceil_div(cluster.node_count(), cluster.sites.count));
  fabric.nodes_per_leaf =
      fields.integer("nodes_per_leaf", {1, kMostGpus}, usual_nodes_per_leaf(fabric.kind, radix, nics));
  fabric.leaves_per_pod =
      fields.integer("leaves_per_pod", {0, 4096}, std::min(4096, usual_leaves_per_pod(fabric, radix, nodes, nics)));
  fabric.oversubscription = fields.number("oversubscription", kOversubscriptions, 1);
  fabric.core_oversubscription = fields.number("core_oversubscription", kOversubscriptions, 1);
  fabric.uplink_latency = seconds(fields.seconds("uplink_latency", kCableSeconds, 0));
  fabric.core_latency = seconds(fields.seconds("core_latency", kCableSeconds, 0));
  return fabric;
}

Fault read_fault(Fields& fields) {
  using Part = Fault::Part;
  constexpr std::array kParts{Part::kNic,  Part::kUplink, Part::kSpine,  Part::kGpu,  Part::kNvlink,
                              Part::kPcie, Part::kNic,    Part::kUplink, Part::kSpine};
  const Names kinds{"slow-nic",  "slow-link", "slow-spine", "slow-gpu",  "slow-nvlink",
                    "slow-pcie", "dead-nic",  "dead-link",  "dead-spine"};
  const auto kind = fields.choice<size_t>("kind", kinds);
  Fault fault{.part = kParts.at(kind)};
  if (fault.part == Part::kNic) {
    fault.owner = fields.integer("node", kIndex);
    fault.index = fields.integer("nic", kIndex, 0);
  } else if (fault.part == Part::kUplink) {
    fault.owner = fields.integer("leaf", kIndex);
    fault.index = fields.integer("uplink", kIndex, 0);
  } else {
    fault.index = fields.integer(fault.part == Part::kSpine ? "spine" : "rank", kIndex);
  }
  fault.factor = kinds[kind].starts_with("dead") ? 0 : fields.number("factor", {1e-4, 1});
  return fault;
}

}  // namespace gradwire
