#pragma once

#include <map>
#include <string>
#include <vector>

#include "topologies/fabric.h"
#include "topologies/node.h"

namespace gradwire {

using GpuId = int;

// A whole cluster as resources: the links of every node, then those of the fabric, with the faults applied.
class Cluster {
 public:
  explicit Cluster(ClusterSpec spec);

  const ClusterSpec& spec() const { return spec_; }
  const Fabric& fabric() const { return fabric_; }

  int node_count() const { return static_cast<int>(hosts_.size()); }
  int group_of(int node) const { return hosts_[node].group; }
  const Node& node(int node) const { return kinds_[group_of(node)]; }

  int gpu_count() const { return static_cast<int>(node_of_gpu_.size()); }
  GpuId first_gpu(int node) const { return hosts_[node].first_gpu; }
  int node_of(GpuId gpu) const { return node_of_gpu_[gpu]; }
  int index_in_node(GpuId gpu) const { return gpu - first_gpu(node_of(gpu)); }
  const Gpu& gpu(GpuId gpu) const { return node(node_of(gpu)).spec().gpu; }
  // What faults leave of its speed.
  double gpu_speed(GpuId gpu) const;
  // A number shared by the GPUs of one node, or of one multi-node NVLink domain.
  int island_of(GpuId gpu) const { return spec_.nvlink_domain > 0 ? gpu / spec_.nvlink_domain : node_of(gpu); }
  int site_of(int node) const { return spec_.sites.site_of(node, node_count()); }
  bool is_alive(Port port) const { return capacity(nic_port(port)) > Rate(); }

  size_t link_count() const { return rates_.size(); }
  // Nodes of a kind number their links alike from here.
  ResourceId first_link(int node) const { return hosts_[node].first_link; }
  // The node of a link below first_fabric_link().
  int owner_of(ResourceId link) const;
  ResourceId first_fabric_link() const { return first_fabric_link_; }
  Rate capacity(ResourceId link) const { return Rate(rates_[link]); }
  // What the link carries when nothing is wrong with it.
  Rate nominal_capacity(ResourceId link) const;
  LinkKind kind(ResourceId link) const { return kinds_of_links_[link]; }
  std::string name(ResourceId link) const;

  bool has_nvlink(GpuId from, GpuId to) const;
  Route nvlink_route(GpuId from, GpuId to) const;
  Route pcie_route(int node, Device from, Device to) const;
  // From one NIC's port to another's.
  Route network_route(Port from, Port to, uint64_t flow_hash) const;
  // Adds what such a flow takes of each link, which differs from its route where the fabric spreads it.
  void add_network_uses(Port from, Port to, uint64_t flow_hash, double coefficient, Uses& uses) const;

  // A port's outgoing link; the incoming one is the next.
  ResourceId nvswitch_port(GpuId gpu) const;
  ResourceId nic_port(Port port) const { return hosts_[port.node].first_link + node(port.node).nic_port(port.nic); }
  // Only where NodeSpec::proxy_rate and cores_rate are set.
  ResourceId proxy_thread(GpuId gpu) const;
  ResourceId cores(int node) const;

 private:
  struct Host {
    int group;
    GpuId first_gpu;
    ResourceId first_link;
  };

  Route placed_on(int node, const Route& route) const;
  void apply(const Fault& fault);
  void slow_down(ResourceId outgoing, double factor);

  ClusterSpec spec_;
  Fabric fabric_;
  std::vector<Node> kinds_;
  std::vector<Host> hosts_;
  std::vector<int> node_of_gpu_;
  std::vector<double> rates_;
  std::vector<LinkKind> kinds_of_links_;
  ResourceId first_fabric_link_ = 0;
  std::map<GpuId, double> slow_gpus_;
};

}  // namespace gradwire
