#pragma once

#include <string>
#include <vector>

#include "topologies/cluster_spec.h"
#include "topologies/link.h"

namespace gradwire {

struct Device {
  enum class Kind : uint8_t { kGpu, kNic, kCpu };

  Kind kind;
  int index;

  static Device gpu(int index) { return {Kind::kGpu, index}; }
  static Device nic(int index) { return {Kind::kNic, index}; }
  static Device cpu(int index) { return {Kind::kCpu, index}; }
};

// The inside of one kind of node, as a graph. Its links are numbered from zero.
class Node {
 public:
  struct Link {
    LinkKind kind;
    Rate rate;
    std::string name;
  };

  explicit Node(NodeSpec spec);

  const NodeSpec& spec() const { return spec_; }
  const NodeWiring& wiring() const { return wiring_; }
  const std::vector<Link>& links() const { return links_; }

  int socket_of(Device device) const { return vertices_[vertex_of(device)].socket; }
  Distance pcie_distance(Device from, Device to) const;
  Route pcie_route(Device from, Device to) const;

  bool has_nvlink(int from_gpu, int to_gpu) const;
  Route nvlink_route(int from_gpu, int to_gpu) const;

  // A port's outgoing link; the incoming one is the next.
  ResourceId nvswitch_port(int gpu) const { return first_nvswitch_port_ + 2 * gpu; }
  ResourceId nic_port(int nic) const { return first_nic_port_ + 2 * nic; }
  ResourceId proxy_thread(int gpu) const { return nic_port(spec_.nics) + gpu; }
  ResourceId cores() const { return proxy_thread(spec_.gpus); }
  ResourceId pcie_slot(int gpu) const { return vertices_[vertex_of(Device::gpu(gpu))].up; }

 private:
  // A CPU, PCIe switch, GPU or NIC card in the PCIe tree.
  struct Vertex {
    int parent;  // -1 for a CPU.
    int socket;
    ResourceId up;  // The link down is the next, and then the root port if there is one.
    bool has_root_port;
    int top_switch;  // The highest above it, or -1.
  };

  ResourceId add_link(LinkKind kind, Rate rate, std::string name);
  ResourceId add_duplex(LinkKind kind, Rate rate, const std::string& name);
  void attach(int parent, Rate rate, const std::string& name);
  void build_pcie();
  void build_nvlink();
  int vertex_of(Device device) const;

  NodeSpec spec_;
  NodeWiring wiring_;
  std::vector<Link> links_;
  std::vector<Vertex> vertices_;
  int first_gpu_vertex_ = 0;
  ResourceId first_cpu_link_ = 0;
  ResourceId first_nvswitch_port_ = 0;
  ResourceId first_nic_port_ = 0;
  std::vector<int> direct_nvlinks_;  // [from * gpus + to]: the link, or -1.
};

// One way over sixteen lanes, after line coding.
Rate pcie_x16_rate(int generation);
Rate pcie_rate(const PcieSlot& slot);

}  // namespace gradwire
