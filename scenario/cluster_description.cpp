#include "scenario/cluster_description.h"

#include "models/transport/transports.h"
#include "sim/error.h"

namespace gradwire {

int ClusterDescription::node_count() const { return spec.node_count(); }

const NodeGroup& ClusterDescription::group_of(int node) const {
  for (const NodeGroup& group : spec.groups) {
    if (node < group.count) return group;
    node -= group.count;
  }
  fail_precondition("the node is in the cluster");
}

ClusterSpec ClusterDescription::hardware() const {
  ClusterSpec complete = spec;
  if (!is_kernel_tcp(spec.transport)) return complete;
  for (NodeGroup& group : complete.groups) {
    group.node.proxy_rate = socket_thread_rate(group.node, sockets, constants);
    group.node.cores_rate = socket_cores_rate(group.node, sockets, constants);
  }
  return complete;
}

Warnings ClusterDescription::assumptions() const {
  Warnings all = warnings;
  const auto add = [&](const std::vector<std::string>& assumed) {
    for (const std::string& text : assumed) all.push_back({Warning::Code::kAssumed, text});
  };
  add(spec.fabric.assumptions);
  for (const NodeGroup& group : spec.groups) add(group.node.assumptions);
  return all;
}

std::vector<GpuId> gpus_on(const Cluster& cluster, const std::vector<int>& nodes, int per_node, size_t count) {
  std::vector<GpuId> gpus;
  for (const int node : nodes) {
    const int used = std::min(per_node, cluster.node(node).spec().gpus);
    for (int gpu = 0; gpu < used && gpus.size() < count; ++gpu) gpus.push_back(cluster.first_gpu(node) + gpu);
  }
  return gpus;
}

}  // namespace gradwire
