#include "topologies/cluster.h"

#include <fmt/core.h>

#include <algorithm>

#include "sim/error.h"

namespace gradwire {
namespace {

// The fabric is built for the best-equipped kind of node.
Fabric fabric_for(const ClusterSpec& spec) {
  int nics = 0;
  Rate rate;
  for (const NodeGroup& group : spec.groups) {
    nics = std::max(nics, group.node.nics);
    rate = std::max(rate, group.node.nic_rate);
  }
  return {spec.fabric, spec.node_count(), nics, rate, spec.faults, spec.sites};
}

void require_below(int value, int count, const char* what) {
  if (value >= count) {
    throw InputError("cluster.faults", fmt::format("there is no {} {}; use 0 to {}", what, value, count - 1));
  }
}

}  // namespace

Cluster::Cluster(ClusterSpec spec) : spec_(std::move(spec)), fabric_(fabric_for(spec_)) {
  for (const NodeGroup& group : spec_.groups) {
    const Node& kind = kinds_.emplace_back(group.node);
    for (int i = 0; i < group.count; ++i) {
      hosts_.push_back({static_cast<int>(kinds_.size()) - 1, gpu_count(), static_cast<ResourceId>(rates_.size())});
      node_of_gpu_.insert(node_of_gpu_.end(), group.node.gpus, node_count() - 1);
      for (const Node::Link& link : kind.links()) {
        rates_.push_back(link.rate.count());
        kinds_of_links_.push_back(link.kind);
      }
    }
  }
  first_fabric_link_ = rates_.size();
  for (ResourceId link = 0; link < fabric_.link_count(); ++link) rates_.push_back(fabric_.rate(link).count());
  kinds_of_links_.resize(rates_.size(), LinkKind::kFabric);
  for (const Fault& fault : spec_.faults) apply(fault);
}

void Cluster::slow_down(ResourceId outgoing, double factor) {
  rates_[outgoing] *= factor;
  rates_[outgoing + 1] *= factor;
}

void Cluster::apply(const Fault& fault) {
  if (fault.is_between_switches()) return;
  if (fault.part == Fault::Part::kNic) {
    require_below(fault.owner, node_count(), "node");
    require_below(fault.index, node(fault.owner).spec().nics, "nic");
    slow_down(nic_port({fault.owner, fault.index}), fault.factor);
    return;
  }
  require_below(fault.index, gpu_count(), "rank");
  const GpuId gpu = fault.index;
  const int host = node_of(gpu);
  if (fault.part == Fault::Part::kGpu) {
    slow_gpus_[gpu] = gpu_speed(gpu) * fault.factor;
  } else if (fault.part == Fault::Part::kPcie) {
    slow_down(hosts_[host].first_link + node(host).pcie_slot(index_in_node(gpu)), fault.factor);
  } else if (node(host).spec().interconnect == Interconnect::kNvswitch) {
    slow_down(nvswitch_port(gpu), fault.factor);
  } else {
    throw InputError("cluster.faults", "\"slow-nvlink\" needs cluster.node.interconnect to be \"nvswitch\"");
  }
}

double Cluster::gpu_speed(GpuId gpu) const {
  const auto found = slow_gpus_.find(gpu);
  return found == slow_gpus_.end() ? 1 : found->second;
}

int Cluster::owner_of(ResourceId link) const {
  return static_cast<int>(std::ranges::upper_bound(hosts_, link, {}, &Host::first_link) - hosts_.begin()) - 1;
}

Rate Cluster::nominal_capacity(ResourceId link) const {
  if (link >= first_fabric_link_) return capacity(link);
  const int owner = owner_of(link);
  return node(owner).links()[link - hosts_[owner].first_link].rate;
}

std::string Cluster::name(ResourceId link) const {
  if (link >= first_fabric_link_) return fabric_.name(link - first_fabric_link_);
  const int owner = owner_of(link);
  return fmt::format("node {} {}", owner, node(owner).links()[link - hosts_[owner].first_link].name);
}

Route Cluster::placed_on(int node, const Route& route) const {
  Route placed;
  for (const ResourceId link : route) placed.add(hosts_[node].first_link + link);
  return placed;
}

bool Cluster::has_nvlink(GpuId from, GpuId to) const {
  if (island_of(from) != island_of(to)) return false;
  return spec_.nvlink_domain > 0 || node(node_of(from)).has_nvlink(index_in_node(from), index_in_node(to));
}

ResourceId Cluster::nvswitch_port(GpuId gpu) const {
  return hosts_[node_of(gpu)].first_link + node(node_of(gpu)).nvswitch_port(index_in_node(gpu));
}

ResourceId Cluster::proxy_thread(GpuId gpu) const {
  return hosts_[node_of(gpu)].first_link + node(node_of(gpu)).proxy_thread(index_in_node(gpu));
}

ResourceId Cluster::cores(int node) const {
  precondition(this->node(node).spec().cores_rate > Rate(), "a node's cores are a resource only under kernel TCP");
  return hosts_[node].first_link + this->node(node).cores();
}

Route Cluster::nvlink_route(GpuId from, GpuId to) const {
  const int host = node_of(from);
  if (host == node_of(to)) return placed_on(host, node(host).nvlink_route(index_in_node(from), index_in_node(to)));
  Route route;
  route.add(nvswitch_port(from));
  route.add(nvswitch_port(to) + 1);
  return route;
}

Route Cluster::pcie_route(int node, Device from, Device to) const {
  return placed_on(node, this->node(node).pcie_route(from, to));
}

void Cluster::add_network_uses(Port from, Port to, uint64_t flow_hash, double coefficient, Uses& uses) const {
  uses.push_back({nic_port(from), coefficient});
  if (fabric_.spreads_flows()) {
    for (const Use& use : fabric_.spread(from, to))
      uses.push_back({first_fabric_link_ + use.resource, coefficient * use.coefficient});
  } else {
    for (const ResourceId link : fabric_.route(from, to, flow_hash))
      uses.push_back({first_fabric_link_ + link, coefficient});
  }
  uses.push_back({nic_port(to) + 1, coefficient});
}

Route Cluster::network_route(Port from, Port to, uint64_t flow_hash) const {
  Route route;
  route.add(nic_port(from));
  for (const ResourceId link : fabric_.route(from, to, flow_hash)) route.add(first_fabric_link_ + link);
  route.add(nic_port(to) + 1);
  return route;
}

}  // namespace gradwire
