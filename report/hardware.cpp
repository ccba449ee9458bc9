#include "report/hardware.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/result_writer.h"
#include "report/table.h"
#include "report/wording.h"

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

Row paths_to_gpus(const Node& node, int gpu) {
  Row paths;
  for (int other = 0; other < node.spec().gpus; ++other) paths.push_back(gpu_path_name(node, gpu, other));
  return paths;
}

Row paths_to_nics(const Node& node, int gpu) {
  Row paths;
  for (int nic = 0; nic < node.spec().nics; ++nic)
    paths.push_back(pcie_path_name(node, Device::gpu(gpu), Device::nic(nic)));
  return paths;
}

std::string parent_name(const Node& node, const PcieSlot& slot) {
  const int sockets = node.spec().sockets;
  return slot.parent < sockets ? fmt::format("CPU {}", slot.parent) : fmt::format("switch {}", slot.parent - sockets);
}

std::string port_name(const NodeWiring& wiring, int nic) {
  return wiring.port_names.empty() ? "" : wiring.port_names[nic];
}

Json node_json(const Node& node) {
  const NodeWiring& wiring = node.wiring();
  const auto slot_json = [&](const PcieSlot& slot) {
    return Json{{"on", parent_name(node, slot)}, {"pcie_gen", slot.generation}, {"lanes", slot.lanes}};
  };
  Json json{{"switches", Json::array()}, {"gpus", Json::array()}, {"nics", Json::array()}};
  for (const PcieSlot& slot : wiring.switches) json["switches"].push_back(slot_json(slot));
  for (int gpu = 0; gpu < node.spec().gpus; ++gpu) {
    Json& entry = json["gpus"].emplace_back(slot_json(wiring.gpus[gpu]));
    entry["to_gpus"] = paths_to_gpus(node, gpu);
    entry["to_nics"] = paths_to_nics(node, gpu);
  }
  for (int nic = 0; nic < node.spec().nics; ++nic) {
    Json& entry = json["nics"].emplace_back(slot_json(wiring.cards[wiring.card_of_port[nic]]));
    entry["card"] = wiring.card_of_port[nic];
    entry["name"] = port_name(wiring, nic);
  }
  return json;
}

std::string slots_text(const Node& node) {
  const NodeWiring& wiring = node.wiring();
  std::vector<Row> rows{{"Device", "on", "PCIe", ""}};
  const auto add = [&](const char* kind, int index, const PcieSlot& slot, const std::string& name) {
    rows.push_back({kind + std::to_string(index), parent_name(node, slot),
                    fmt::format("{} x{}", slot.generation, slot.lanes), name});
  };
  for (int index = 0; index < std::ssize(wiring.switches); ++index) add("switch ", index, wiring.switches[index], "");
  for (int gpu = 0; gpu < node.spec().gpus; ++gpu) add("GPU", gpu, wiring.gpus[gpu], "");
  for (int nic = 0; nic < node.spec().nics; ++nic)
    add("NIC", nic, wiring.cards[wiring.card_of_port[nic]], port_name(wiring, nic));
  return aligned(rows, "llll");
}

// As `nvidia-smi topo -m` prints it.
std::string paths_text(const Node& node) {
  Row header{""};
  for (int gpu = 0; gpu < node.spec().gpus; ++gpu) header.push_back(fmt::format("GPU{}", gpu));
  for (int nic = 0; nic < node.spec().nics; ++nic) header.push_back(fmt::format("NIC{}", nic));
  std::vector<Row> rows{header};
  for (int gpu = 0; gpu < node.spec().gpus; ++gpu) {
    Row& row = rows.emplace_back(Row{header[1 + gpu]});
    for (const Row& paths : {paths_to_gpus(node, gpu), paths_to_nics(node, gpu)})
      row.insert(row.end(), paths.begin(), paths.end());
  }
  return aligned(rows, std::string(header.size(), 'l'));
}

}  // namespace

std::string hardware_text(const ClusterDescription& description) {
  std::string text = cluster_heading(Cluster(description.hardware()));
  for (const NodeGroup& group : description.spec.groups) {
    const Node node(group.node);
    text += '\n' + slots_text(node) + '\n' + paths_text(node);
  }
  return text;
}

Json hardware_json(const ClusterDescription& description, const Json& resolved) {
  Json json{{"cluster", resolved},
            {"nodes", Json::array()},
            {"fabric", to_json(Cluster(description.hardware()).fabric().parts())},
            {"warnings", to_json(description.assumptions())}};
  for (const NodeGroup& group : description.spec.groups) json["nodes"].push_back(node_json(Node(group.node)));
  return json;
}

}  // namespace gradwire
