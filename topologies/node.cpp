#include "topologies/node.h"

#include <fmt/core.h>

#include <cmath>

namespace gradwire {
namespace {

// NVLinks between two GPUs of a DGX-1 with V100s: two fully joined quads, and a link from each GPU to its twin.
int cube_links(int a, int b) {
  constexpr std::array<std::array<int, 8>, 8> kLinks{{{0, 1, 1, 2, 2, 0, 0, 0},
                                                      {1, 0, 2, 1, 0, 2, 0, 0},
                                                      {1, 2, 0, 2, 0, 0, 1, 0},
                                                      {2, 1, 2, 0, 0, 0, 0, 1},
                                                      {2, 0, 0, 0, 0, 1, 1, 2},
                                                      {0, 2, 0, 0, 1, 0, 2, 1},
                                                      {0, 0, 1, 0, 1, 2, 0, 2},
                                                      {0, 0, 0, 1, 2, 1, 2, 0}}};
  return kLinks.at(a).at(b);
}

int direct_link_count(const NodeSpec& spec, int a, int b) {
  if (a == b) return 0;
  if (spec.wiring && !spec.wiring->direct_nvlinks.empty()) return spec.wiring->direct_nvlinks[a * spec.gpus + b];
  switch (spec.interconnect) {
    case Interconnect::kNvlinkMesh: return spec.gpu.nvlinks / (spec.gpus - 1);
    case Interconnect::kNvlinkCube: return cube_links(a, b);
    case Interconnect::kNvlinkPairs: return a / 2 == b / 2 ? spec.gpu.nvlinks : 0;
    default: return 0;
  }
}

NodeWiring even_wiring(const NodeSpec& spec) {
  const int switches = spec.pcie_switches;
  const auto slot_of = [&](int index, int count) {
    return PcieSlot{switches > 0 ? spec.sockets + index * switches / count : index * spec.sockets / count,
                    spec.pcie_gen};
  };
  NodeWiring wiring;
  for (int i = 0; i < switches; ++i) wiring.switches.push_back({i * spec.sockets / switches, spec.pcie_gen});
  for (int i = 0; i < spec.gpus; ++i) wiring.gpus.push_back(slot_of(i, spec.gpus));
  const int cards = ceil_div(spec.nics, spec.ports_per_card);
  for (int i = 0; i < cards; ++i) wiring.cards.push_back(slot_of(i, cards));
  for (int i = 0; i < spec.nics; ++i) wiring.card_of_port.push_back(i / spec.ports_per_card);
  return wiring;
}

}  // namespace

Rate pcie_x16_rate(int generation) {
  // The first two generations spend ten bits on a byte.
  return gigabytes_per_second(generation < 3 ? 4.0 * generation : 16 * 128.0 / 130 * std::exp2(generation - 3));
}

Rate pcie_rate(const PcieSlot& slot) { return pcie_x16_rate(slot.generation) * (slot.lanes / 16.0); }

Node::Node(NodeSpec spec) : spec_(std::move(spec)), wiring_(spec_.wiring ? *spec_.wiring : even_wiring(spec_)) {
  build_pcie();
  build_nvlink();
  first_nic_port_ = links_.size();
  for (int nic = 0; nic < spec_.nics; ++nic) add_duplex(LinkKind::kNic, spec_.nic_rate, fmt::format("NIC {}", nic));
  for (int gpu = 0; gpu < spec_.gpus && spec_.proxy_rate > Rate(); ++gpu) {
    add_link(LinkKind::kThread, spec_.proxy_rate, fmt::format("GPU {} proxy thread", gpu));
  }
  if (spec_.cores_rate > Rate()) add_link(LinkKind::kThread, spec_.cores_rate, "CPU cores");
}

ResourceId Node::add_link(LinkKind kind, Rate rate, std::string name) {
  links_.push_back({kind, rate, std::move(name)});
  return links_.size() - 1;
}

ResourceId Node::add_duplex(LinkKind kind, Rate rate, const std::string& name) {
  add_link(kind, rate, name + " out");
  return add_link(kind, rate, name + " in") - 1;
}

void Node::attach(int parent, Rate rate, const std::string& name) {
  // A superchip's CPU is built to feed its GPU and NICs at their full rates.
  const bool has_root_port = parent < spec_.sockets && spec_.gpu.c2c_rate == Rate();
  const Vertex above = vertices_[parent];
  const int top_switch = above.top_switch >= 0 || parent < spec_.sockets ? above.top_switch : parent;
  vertices_.push_back({parent, above.socket, add_duplex(LinkKind::kPcie, rate, name), has_root_port, top_switch});
  if (has_root_port) add_link(LinkKind::kRootPort, 2 * rate, name + " root port");
}

void Node::build_pcie() {
  const Rate x16 = pcie_x16_rate(spec_.pcie_gen);
  for (int socket = 0; socket < spec_.sockets; ++socket) vertices_.push_back({-1, socket, 0, false, -1});
  for (size_t i = 0; i < wiring_.switches.size(); ++i)
    attach(wiring_.switches[i].parent, pcie_rate(wiring_.switches[i]), fmt::format("PCIe switch {} uplink", i));

  first_gpu_vertex_ = vertices_.size();
  for (size_t i = 0; i < wiring_.gpus.size(); ++i) {
    const Rate rate = spec_.gpu.c2c_rate > Rate() ? spec_.gpu.c2c_rate : pcie_rate(wiring_.gpus[i]);
    attach(wiring_.gpus[i].parent, rate, fmt::format("GPU {} PCIe", i));
  }
  for (size_t i = 0; i < wiring_.cards.size(); ++i)
    attach(wiring_.cards[i].parent, pcie_rate(wiring_.cards[i]), fmt::format("NIC card {} PCIe", i));

  // Links between sockets have kept pace with PCIe: about two x16 slots' worth each way.
  first_cpu_link_ = links_.size();
  for (int socket = 0; socket < spec_.sockets; ++socket) {
    add_link(LinkKind::kCpuLink, 2 * x16, fmt::format("CPU {} link out", socket));
  }
}

void Node::build_nvlink() {
  first_nvswitch_port_ = links_.size();
  if (spec_.interconnect == Interconnect::kNvswitch) {
    for (int gpu = 0; gpu < spec_.gpus; ++gpu) {
      add_duplex(LinkKind::kNvlink, spec_.gpu.nvlink_rate * spec_.gpu.nvlinks, fmt::format("GPU {} NVLink", gpu));
    }
    return;
  }
  for (int from = 0; from < spec_.gpus; ++from) {
    for (int to = 0; to < spec_.gpus; ++to) {
      const int count = direct_link_count(spec_, from, to);
      direct_nvlinks_.push_back(count > 0 ? static_cast<int>(links_.size()) : -1);
      if (count > 0)
        add_link(LinkKind::kNvlink, spec_.gpu.nvlink_rate * count, fmt::format("GPU {} NVLink to GPU {}", from, to));
    }
  }
}

int Node::vertex_of(Device device) const {
  if (device.kind == Device::Kind::kCpu) return device.index;
  if (device.kind == Device::Kind::kGpu) return first_gpu_vertex_ + device.index;
  return first_gpu_vertex_ + spec_.gpus + wiring_.card_of_port[device.index];
}

Distance Node::pcie_distance(Device from, Device to) const {
  const Vertex& a = vertices_[vertex_of(from)];
  const Vertex& b = vertices_[vertex_of(to)];
  if (a.socket != b.socket) return Distance::kSys;
  const bool share_switch = a.top_switch == b.top_switch && a.top_switch >= 0;
  return share_switch || spec_.gpu.c2c_rate > Rate() ? Distance::kPix : Distance::kPhb;
}

Route Node::pcie_route(Device from, Device to) const {
  Route route;
  std::array<int, 4> descent{};
  size_t depth = 0;
  // A parent's number is below its children's, so the higher of the two is never the common ancestor.
  int up = vertex_of(from);
  int down = vertex_of(to);
  while (up != down && std::max(up, down) >= spec_.sockets) {
    if (up > down) {
      route.add(vertices_[up].up);
      if (vertices_[up].has_root_port) route.add(vertices_[up].up + 2);
      up = vertices_[up].parent;
    } else {
      descent.at(depth++) = down;
      down = vertices_[down].parent;
    }
  }
  if (up != down) route.add(first_cpu_link_ + up);
  while (depth > 0) {
    const Vertex& vertex = vertices_[descent[--depth]];
    if (vertex.has_root_port) route.add(vertex.up + 2);
    route.add(vertex.up + 1);
  }
  return route;
}

bool Node::has_nvlink(int from_gpu, int to_gpu) const {
  return spec_.interconnect == Interconnect::kNvswitch || direct_nvlinks_[from_gpu * spec_.gpus + to_gpu] >= 0;
}

Route Node::nvlink_route(int from_gpu, int to_gpu) const {
  Route route;
  if (spec_.interconnect == Interconnect::kNvswitch) {
    route.add(nvswitch_port(from_gpu));
    route.add(nvswitch_port(to_gpu) + 1);
  } else {
    route.add(direct_nvlinks_[from_gpu * spec_.gpus + to_gpu]);
  }
  return route;
}

}  // namespace gradwire
