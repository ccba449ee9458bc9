#include "models/nccl/communicator.h"

#include <algorithm>
#include <unordered_map>

namespace gradwire::nccl {

const TopoGraph& Communicators::graph_of(const std::vector<GpuId>& members, bool leaves_island) {
  const int first_node = cluster_.node_of(members.front());
  std::vector<int> shape{leaves_island ? 1 : 0};
  int previous_node = -1;
  for (const GpuId gpu : members) {
    const int node = cluster_.node_of(gpu);
    shape.insert(shape.end(), {node - first_node, cluster_.group_of(node), cluster_.index_in_node(gpu)});
    for (int nic = 0; leaves_island && node != previous_node && nic < cluster_.node(node).spec().nics; ++nic) {
      if (!cluster_.is_alive({node, nic})) shape.push_back(-1'000'000 - nic);
    }
    previous_node = node;
  }
  auto found = graphs_.find(shape);
  if (found == graphs_.end()) {
    found =
        graphs_.emplace(std::move(shape), search_graph(cluster_, transports_, settings_, members, leaves_island)).first;
  }
  return found->second;
}

Communicator Communicators::make(std::vector<GpuId> gpus) {
  Communicator comm{.gpus = std::move(gpus)};
  if (comm.ranks() < 2) return comm;
  std::unordered_map<int, size_t> places;
  for (const GpuId gpu : comm.gpus) {
    // Without P2P, the nodes of an NVLink domain have only the network between them.
    const bool is_joined = cluster_.spec().nvlink_domain > 0 && transports_.uses_nvlink(gpu, gpu);
    const auto [place, is_new] =
        places.try_emplace(is_joined ? cluster_.island_of(gpu) : cluster_.node_of(gpu), comm.islands.size());
    if (is_new) comm.islands.emplace_back();
    comm.islands[place->second].members.push_back(gpu);
  }

  comm.graph_channels = comm.heads = comm.sm_version = 1000;
  comm.speed = comm.tree_speed = comm.head_speed = kUnlimited;
  for (Island& island : comm.islands) {
    const TopoGraph& graph = graph_of(island.members, comm.nodes() > 1);
    island.graph = &graph;
    comm.graph_channels = std::min<int>(comm.graph_channels, graph.channels.size());
    comm.heads = std::min<int>(comm.heads, graph.heads.size());
    comm.speed = std::min(comm.speed, graph.speed);
    comm.tree_speed = std::min(comm.tree_speed, graph.tree_speed);
    comm.head_speed = std::min(comm.head_speed, graph.head_speed);
    comm.intra = std::max(comm.intra, graph.intra);
    comm.inter = std::max(comm.inter, graph.inter);
    comm.is_switched &= graph.is_switched;
    comm.sm_version = std::min(comm.sm_version, cluster_.gpu(island.members.front()).sm_version);
    comm.most_members = std::max<int>(comm.most_members, island.members.size());
  }
  // Each graph channel serves two channels: the same ring, and one of the two binary trees each.
  comm.channels = 2 * comm.graph_channels;
  if (comm.sm_version >= 90 && comm.nodes() > 1 && comm.speed > 45 && comm.channels < 16) comm.channels *= 2;
  comm.channels = clamp_channels(comm.channels, settings_);
  return comm;
}

int clamp_channels(int channels, const Settings& settings) {
  const int limit = settings.since(25) ? 64 : 32;
  int64_t clamped = channels;
  for (const char* name : {"NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS"}) {
    clamped = std::min(clamped, settings.integer(name, limit, 1, 1024));
  }
  for (const char* name : {"NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS", "NCCL_MIN_CTAS"}) {
    clamped = std::max(clamped, settings.integer(name, 1, 0, 1024));
  }
  return std::min<int>(clamped, limit);
}

Endpoint endpoint_of(const Cluster& cluster, const Island& island, Gateway gateway) {
  const GpuId gpu = island.members[gateway.member];
  return {gpu, {cluster.node_of(gpu), gateway.first_port, gateway.ports}};
}

}  // namespace gradwire::nccl
