#include "io/cluster_reader.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/constants_reader.h"
#include "io/import/fabric.h"
#include "io/names.h"
#include "io/network_reader.h"
#include "io/node_reader.h"
#include "io/price_reader.h"
#include "io/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr Range kIndex{0, kMostGpus};
constexpr int kLeafPortsDown = 32;
constexpr int kSpinePorts = 64;
constexpr int kCoresPerGpu = 8;

void read_notes(Fields& fields) {
  for (const char* key : {"description", "source", "price_source"}) {
    if (fields.has(key)) fields.text(key);
  }
}

NodeGroup read_group(Fields& fields, int gpus_wanted, ClusterDescription& description) {
  NodeGroup group{.node = read_node(fields.object("node"), description.spec.transport)};
  group.count = fields.integer("nodes", {1, kMostGpus}, std::max<int64_t>(1, ceil_div(gpus_wanted, group.node.gpus)));
  read_price(fields, group, description);
  return group;
}

// A group takes only its node and price from a preset; the network is the cluster's.
std::vector<NodeGroup> read_groups(Fields& cluster, ClusterDescription& description) {
  std::vector<NodeGroup> groups;
  Fields& list = cluster.list("groups");
  for (const std::string& index : list.keys()) {
    const Json& written = list.raw(index);
    InputError::Parts place = list.place_of(index);
    place.key += ".from";
    Json merged = with_base(written, cluster_presets(), place, true);
    for (const char* key :
         {"transport", "aggregation", "fabric", "socket", "nccl_version", "nvlink_domain", "constants"}) {
      if (merged.is_object() && !written.contains(key)) merged.erase(key);
    }
    Fields& fields = list.object_as(index, merged);
    read_notes(fields);
    groups.push_back(read_group(fields, 0, description));
  }
  if (groups.empty()) cluster.fail("groups", "list at least one group, such as {\"from\": \"dgx-h100\", \"nodes\": 4}");
  for (const char* key : {"node", "nodes", "price_per_node_hour", "price_per_gpu_hour"}) {
    if (cluster.has(key)) cluster.fail(key, "with cluster.groups this belongs in each group, as does \"from\"");
  }
  return groups;
}

int usual_leaves_per_pod(const FabricSpec& fabric, int nodes, int nics) {
  const int blocks = static_cast<int>(ceil_div(nodes, fabric.nodes_per_leaf));
  const int rails = fabric.kind == FabricKind::kRail ? nics : 1;
  if (fabric.kind == FabricKind::kFatTree || fabric.kind == FabricKind::kDragonfly) {
    return std::min(kLeafPortsDown, static_cast<int>(std::ceil(std::sqrt(blocks))));
  }
  if (fabric.kind == FabricKind::kMultiPlane) return blocks <= kSpinePorts ? blocks : kSpinePorts / 2;
  // Two tiers reach as many leaves as a spine has ports; beyond that a third is needed.
  return blocks * rails <= kSpinePorts ? 0 : std::max(1, kSpinePorts / 2 / rails) * rails;
}

FabricSpec read_fabric(Fields& fields, const std::vector<NodeGroup>& groups) {
  int nodes = 0;
  int nics = 1;
  for (const NodeGroup& group : groups) {
    nodes += group.count;
    nics = std::max(nics, group.node.nics);
  }
  FabricSpec fabric;
  const bool is_listed = fields.has("file") || fields.has("switches");
  fabric.kind = read_choice<FabricKind>(fields, "kind", is_listed ? FabricKind::kExplicit : FabricKind::kRail);
  if (is_listed != (fabric.kind == FabricKind::kExplicit))
    fields.fail("kind", "\"explicit\" goes with \"file\" or \"switches\", and they with no other kind");
  fabric.routing = fields.choice<Routing>("routing", {"ecmp", "adaptive", "ideal"}, Routing::kAdaptive);
  fabric.mtu = fields.bytes("mtu", {128, 65536}, fabric.mtu);
  if (is_listed) return fabric;
  const bool has_rails = fabric.kind == FabricKind::kRail || fabric.kind == FabricKind::kMultiPlane;
  fabric.nodes_per_leaf =
      fields.integer("nodes_per_leaf", {1, kMostGpus}, has_rails ? kLeafPortsDown : std::max(1, kLeafPortsDown / nics));
  fabric.leaves_per_pod = fields.integer("leaves_per_pod", {0, 4096}, usual_leaves_per_pod(fabric, nodes, nics));
  fabric.oversubscription = fields.number("oversubscription", {0.1, 1e4}, 1);
  fabric.uplink_latency = seconds(fields.seconds("uplink_latency", {0, 10}, 0));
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

SocketSpec read_sockets(Fields& fields, const NodeSpec& node) {
  SocketSpec sockets{.nic = fields.choice<SocketNic>("nic", {"other", "gvnic", "ena"}, SocketNic::kOther)};
  if (fields.has("flow_rates")) {
    Fields& rates = fields.list("flow_rates");
    for (const std::string& index : rates.keys()) sockets.flow_rates.push_back(rates.rate(index));
    if (sockets.flow_rates.empty()) fields.fail("flow_rates", "list a rate for each data socket, or leave the key out");
  }
  if (fields.has("flow_rate")) sockets.flow_rate = fields.rate("flow_rate");
  sockets.flow_spread = fields.number("flow_spread", {0, 2}, 0);
  sockets.flow_drift = fields.number("flow_drift", {0, 2}, 0);
  sockets.unluckiest = fields.boolean("unluckiest", false);
  sockets.loss = fields.number("loss", {0, 0.1}, 0);
  sockets.cores = fields.integer("cores", {1, 1e4}, kCoresPerGpu * node.gpus);
  const int queues = sockets.nic == SocketNic::kOther ? 0 : (sockets.nic == SocketNic::kGvnic ? 16 : 32);
  sockets.receive_cpus = fields.integer("receive_cpus", {0, 1e4}, std::min(sockets.cores, queues * node.nics));
  return sockets;
}

SwitchMlSpec read_switchml(Fields& fields, const NodeSpec& node) {
  SwitchMlSpec spec;
  const double hundreds = node.nic_rate / spec.port_rate();
  spec.chip = read_choice<SwitchChip>(fields, "switch", hundreds > 1 ? SwitchChip::kTofino2 : SwitchChip::kTofino);
  spec.elements_per_packet = fields.integer("elements_per_packet", {32, 256}, spec.elements_per_packet);
  if (spec.elements_per_packet != 32 && spec.elements_per_packet != 64 && spec.elements_per_packet != 256)
    fields.fail("elements_per_packet", "use 32, 64 or 256");
  spec.host = fields.choice<SwitchMlHost>("host", {"rdma", "dpdk"},
                                          spec.elements_per_packet == 32 ? SwitchMlHost::kDpdk : SwitchMlHost::kRdma);
  if (spec.host == SwitchMlHost::kRdma && spec.elements_per_packet == 32)
    fields.fail("host", "RDMA's smallest packet holds 64 elements; use \"dpdk\"");
  // 512 KiB for each 100 Gb/s covers the round trip.
  const double enough = std::ceil(std::min(hundreds, 4.0)) * (kibibytes(512) / spec.payload());
  spec.slots = fields.integer("slots", {1, SwitchMlSpec::kMostSlots}, std::min<int>(enough, SwitchMlSpec::kMostSlots));
  spec.loss = fields.number("loss", {0, 0.2}, 0);
  spec.timeout = seconds(fields.seconds("timeout", {1e-6, 10}, in_seconds(spec.timeout)));
  return spec;
}

void check_size(Fields& cluster, const ClusterSpec& spec) {
  int64_t devices = 0;
  int64_t gpus = 0;
  for (const NodeGroup& group : spec.groups) {
    gpus += int64_t{group.count} * group.node.gpus;
    devices += int64_t{group.count} * (group.node.nics + group.node.pcie_switches + group.node.sockets);
    if (spec.nvlink_domain == 0) continue;
    if (group.node.interconnect != Interconnect::kNvswitch || spec.nvlink_domain % group.node.gpus != 0) {
      cluster.fail("nvlink_domain",
                   fmt::format("it needs \"nvswitch\" nodes and a multiple of their {} GPUs", group.node.gpus));
    }
  }
  if (gpus > kMostGpus || devices > int64_t{8} * kMostGpus) {
    cluster.fail("nodes",
                 fmt::format("the limits are {} GPUs, and eight times as many NICs, switches and CPUs", kMostGpus));
  }
}

}  // namespace

Json cluster_object(const Json& written) { return written.is_string() ? Json{{"from", written}} : written; }

ClusterDescription read_cluster(Fields& scenario, int gpus_wanted) {
  const Json object = cluster_object(scenario.raw("cluster"));
  const std::string from = object.contains("from") && object["from"].is_string() ? object["from"] : "";
  const bool is_from_file = !from.empty() && find_preset(cluster_presets(), from) == nullptr;
  Json merged = object.contains("from") ? with_base(object, cluster_presets(), {.key = "cluster.from"}, true) : object;
  drop_replaced_fabric(merged, object);
  std::optional<FabricListing> listing = load_fabric_file(merged, object);
  Fields& cluster = scenario.object_as("cluster", merged);
  if (is_from_file) cluster.inherits_from(from, object);
  cluster.has("from");
  read_notes(cluster);

  ClusterDescription description;
  ClusterSpec& spec = description.spec;
  spec.transport = read_choice<Transport>(cluster, "transport", Transport::kInfiniband);
  spec.groups = cluster.has("groups") ? read_groups(cluster, description)
                                      : std::vector{read_group(cluster, gpus_wanted, description)};
  spec.nvlink_domain = cluster.integer("nvlink_domain", {0, 576}, 0);
  check_size(cluster, spec);
  spec.aggregation = read_choice<Aggregation>(cluster, "aggregation", Aggregation::kNone);
  spec.fabric = read_fabric(cluster.object("fabric"), spec.groups);
  if (spec.fabric.kind == FabricKind::kExplicit)
    read_explicit_fabric(cluster.object("fabric"), std::move(listing), spec);
  Fields& faults = cluster.list("faults");
  for (const std::string& index : faults.keys()) spec.faults.push_back(read_fault(faults.object(index)));
  description.nccl_version = read_nccl_version(cluster, "nccl_version", "2.30.7").text;
  description.sockets = read_sockets(cluster.object("socket"), spec.groups.front().node);
  if (spec.aggregation == Aggregation::kSwitchml || cluster.has("switchml"))
    description.switchml = read_switchml(cluster.object("switchml"), spec.groups.front().node);
  description.constants = read_constants(cluster.object("constants"), description.warnings);
  description.alternatives = read_alternative_constants(cluster, description.warnings);
  // A misspelt key of a file would otherwise show as an error about the workload.
  if (is_from_file) cluster.finish();
  return description;
}

ClusterDescription cluster_of(const Json& cluster, int gpus_wanted) {
  Fields scenario({{"cluster", cluster}}, "");
  ClusterDescription description = read_cluster(scenario, gpus_wanted);
  scenario.finish();
  return description;
}

Json resolved_cluster(const Json& cluster) {
  Fields scenario({{"cluster", cluster}}, "");
  read_cluster(scenario, 0);
  return scenario.finish()["cluster"];
}

}  // namespace gradwire
