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
  switch (spec.interconnect) {
    case Interconnect::kNvlinkMesh: return spec.gpu.nvlinks / (spec.gpus - 1);
    case Interconnect::kNvlinkCube: return cube_links(a, b);
    case Interconnect::kNvlinkPairs: return a / 2 == b / 2 ? spec.gpu.nvlinks : 0;
    default: return 0;
  }
}

}  // namespace

Rate pcie_x16_rate(int generation) { return gigabytes_per_second(16 * 128.0 / 130 * std::exp2(generation - 3)); }

Node::Node(NodeSpec spec) : spec_(std::move(spec)) {
  build_pcie();
  build_nvlink();
  first_nic_port_ = links_.size();
  for (int nic = 0; nic < spec_.nics; ++nic) add_duplex(LinkKind::kNic, spec_.nic_rate, fmt::format("NIC {}", nic));
  for (int gpu = 0; gpu < spec_.gpus && spec_.proxy_rate > Rate(); ++gpu) {
    add_link(LinkKind::kThread, spec_.proxy_rate, fmt::format("GPU {} proxy thread", gpu));
  }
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
  vertices_.push_back({parent, vertices_[parent].socket, add_duplex(LinkKind::kPcie, rate, name), has_root_port});
  if (has_root_port) add_link(LinkKind::kRootPort, 2 * rate, name + " root port");
}

void Node::build_pcie() {
  const Rate x16 = pcie_x16_rate(spec_.pcie_gen);
  const int switches = spec_.pcie_switches;
  const auto parent_of = [&](int index, int count) {
    return switches > 0 ? spec_.sockets + index * switches / count : index * spec_.sockets / count;
  };
  for (int socket = 0; socket < spec_.sockets; ++socket) vertices_.push_back({-1, socket, 0, false});
  for (int i = 0; i < switches; ++i) attach(i * spec_.sockets / switches, x16, fmt::format("PCIe switch {} uplink", i));

  first_gpu_vertex_ = vertices_.size();
  const Rate gpu_rate = spec_.gpu.c2c_rate > Rate() ? spec_.gpu.c2c_rate : x16;
  for (int i = 0; i < spec_.gpus; ++i) attach(parent_of(i, spec_.gpus), gpu_rate, fmt::format("GPU {} PCIe", i));
  const int cards = ceil_div(spec_.nics, spec_.ports_per_card);
  for (int i = 0; i < cards; ++i) attach(parent_of(i, cards), x16, fmt::format("NIC card {} PCIe", i));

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
  return first_gpu_vertex_ + spec_.gpus + device.index / spec_.ports_per_card;
}

Distance Node::pcie_distance(Device from, Device to) const {
  const Vertex& a = vertices_[vertex_of(from)];
  const Vertex& b = vertices_[vertex_of(to)];
  if (a.socket != b.socket) return Distance::kSys;
  const bool share_switch = a.parent == b.parent && a.parent >= spec_.sockets;
  return share_switch || spec_.gpu.c2c_rate > Rate() ? Distance::kPix : Distance::kPhb;
}

Route Node::pcie_route(Device from, Device to) const {
  Route route;
  std::array<int, 2> descent{};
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
