#include "models/nccl/communicator.h"

#include <algorithm>
#include <unordered_map>

#include "models/nccl/plugins.h"

namespace gradwire::nccl {
namespace {

// A channel count within NCCL_MAX_ and NCCL_MIN_ of each of these names.
int clamp_channels(int64_t channels, const Settings& settings, std::initializer_list<std::string> names) {
  const int limit = settings.since(25) ? 64 : 32;
  for (const std::string& name : names)
    channels = std::min(channels, settings.integer("NCCL_MAX_" + name, limit, 1, 1024));
  for (const std::string& name : names) channels = std::max(channels, settings.integer("NCCL_MIN_" + name, 1, 0, 1024));
  return std::min<int>(channels, limit);
}

}  // namespace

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
        graphs_.emplace(std::move(shape), search_graph(cluster_, transports_, settings_, members, leaves_island, memo_))
            .first;
  }
  return found->second;
}

Communicator Communicators::make(std::vector<GpuId> gpus) {
  Communicator comm{.gpus = std::move(gpus)};
  if (comm.ranks() < 2) return comm;
  std::unordered_map<int, size_t> places;
  for (const GpuId gpu : comm.gpus) {
    const auto [place, is_new] = places.try_emplace(transports_.first_local_peer(gpu), comm.islands.size());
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
  comm.has_collnet = comm.nodes() > 1 && cluster_.spec().aggregation == Aggregation::kSharp &&
                     settings_.flag("NCCL_COLLNET_ENABLE", true);
  comm.is_grace_blackwell =
      comm.sm_version >= 100 && cluster_.node(cluster_.node_of(comm.gpus.front())).spec().cpu == CpuVendor::kArm;
  comm.nvls_channels = nvls_channels_of(comm);
  comm.channels = channels_of(comm);
  return comm;
}

int Communicators::nvls_channels_of(const Communicator& comm) const {
  const int least_members = settings_.since(28) ? 2 : 3;
  if (!settings_.since(17) || comm.sm_version < 90 || !comm.is_switched || !comm.is_even() ||
      comm.most_members < least_members || !settings_.flag("NCCL_NVLS_ENABLE", true)) {
    return 0;
  }
  int channels = 16;
  if (comm.sm_version >= 100) {
    const bool is_one_board = comm.nodes() == 1 && comm.ranks() <= 8;
    const bool is_held_by_nics = settings_.since(30) && comm.nodes() > 2 && comm.most_members <= 8 && comm.speed <= 48;
    channels = is_one_board || is_held_by_nics ? 24 : 32;
  }
  return clamp_channels(settings_.integer("NCCL_NVLS_NCHANNELS", channels, 1, 1024), settings_, {"CTAS"});
}

int Communicators::channels_of(const Communicator& comm) const {
  // Each graph channel serves two channels: the same ring, and one of the two binary trees each.
  int channels = 2 * comm.graph_channels;
  if (comm.nodes() > 1) {
    channels *= devices_per_nic(cluster_, comm.gpus.front());
    if (comm.has_collnet && comm.most_members > 1 && comm.tree_speed > comm.speed) channels += channels / 2;
    if (comm.sm_version >= 90 && comm.speed > 45 && channels < 16) channels *= 2;
    // NCCL repeats its rings and trees until NVLS has a channel to go with each of its own, however few the NICs. The
    // rates of Blackwell's trees show no more than 16. Google's profile for TCPX turns NVLS off.
    if (settings_.since(22) && comm.most_members > 2 && cluster_.spec().transport != Transport::kTcpx)
      channels = std::max(channels, std::min(comm.nvls_channels, 16));
  }
  return clamp_channels(channels, settings_, {"NCHANNELS", "NRINGS", "CTAS"});
}

Endpoint endpoint_of(const Cluster& cluster, const Island& island, Gateway gateway) {
  const GpuId gpu = island.members[gateway.member];
  return {gpu, {cluster.node_of(gpu), gateway.first_port, gateway.ports}};
}

}  // namespace gradwire::nccl
