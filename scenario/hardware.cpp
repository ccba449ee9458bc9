#include "scenario/hardware.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "scenario/cluster_reader.h"

namespace gradwire {
namespace {

std::string pcie_path_name(const Node& node, Device from, Device to) {
  const Distance distance = node.pcie_distance(from, to);
  if (distance != Distance::kPix) return distance == Distance::kPhb ? "PHB" : "SYS";
  return node.pcie_route(from, to).size() > 2 ? "PXB" : "PIX";
}

std::string gpu_path_name(const Node& node, int from, int to) {
  if (from == to) return "X";
  if (!node.has_nvlink(from, to)) return pcie_path_name(node, Device::gpu(from), Device::gpu(to));
  const Rate rate = node.links()[*node.nvlink_route(from, to).begin()].rate;
  return fmt::format("NV{:.0f}", rate / node.spec().gpu.nvlink_rate);
}

Json slot_json(const Node& node, const PcieSlot& slot) {
  const int sockets = node.spec().sockets;
  return {{"on", slot.parent < sockets ? fmt::format("CPU {}", slot.parent)
                                       : fmt::format("switch {}", slot.parent - sockets)},
          {"pcie_gen", slot.generation},
          {"lanes", slot.lanes}};
}

Json node_json(const Node& node) {
  const NodeWiring& wiring = node.wiring();
  Json result{{"switches", Json::array()}, {"gpus", Json::array()}, {"nics", Json::array()}};
  for (const PcieSlot& slot : wiring.switches) result["switches"].push_back(slot_json(node, slot));
  for (int gpu = 0; gpu < node.spec().gpus; ++gpu) {
    Json& entry = result["gpus"].emplace_back(slot_json(node, wiring.gpus[gpu]));
    entry.update({{"to_gpus", Json::array()}, {"to_nics", Json::array()}});
    for (int other = 0; other < node.spec().gpus; ++other) entry["to_gpus"].push_back(gpu_path_name(node, gpu, other));
    for (int nic = 0; nic < node.spec().nics; ++nic)
      entry["to_nics"].push_back(pcie_path_name(node, Device::gpu(gpu), Device::nic(nic)));
  }
  for (int nic = 0; nic < node.spec().nics; ++nic) {
    Json& entry = result["nics"].emplace_back(slot_json(node, wiring.cards[wiring.card_of_port[nic]]));
    entry["card"] = wiring.card_of_port[nic];
    entry["name"] = wiring.port_names.empty() ? "" : wiring.port_names[nic];
  }
  return result;
}

}  // namespace

Json describe_hardware(const Json& cluster) {
  Fields scenario({{"cluster", cluster}}, "");
  const Cluster built(read_cluster(scenario, 0).spec);
  const FabricParts parts = built.fabric().parts();
  Json result{{"cluster", scenario.finish()["cluster"]},
              {"nodes", Json::array()},
              {"fabric", {{"switches", parts.switches}, {"cables", parts.cables}, {"optics", parts.optics}}},
              {"warnings", assumptions_of(built.spec())}};
  for (const NodeGroup& group : built.spec().groups) result["nodes"].push_back(node_json(Node(group.node)));
  return result;
}

}  // namespace gradwire
