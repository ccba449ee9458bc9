#pragma once

#include <map>
#include <vector>

#include "models/nccl/graph_search.h"

namespace gradwire::nccl {

// The GPUs that a communicator has in one node or NVLink domain: what NCCL calls a node.
struct Island {
  std::vector<GpuId> members;
  const TopoGraph* graph = nullptr;
};

struct Communicator {
  std::vector<GpuId> gpus;  // By rank.
  std::vector<Island> islands;
  // What all islands can do: the least of their graphs.
  int graph_channels = 0;
  int heads = 0;
  double speed = 0;
  double tree_speed = 0;
  double head_speed = 0;
  Distance intra = Distance::kNvl;
  Distance inter = Distance::kNvl;
  bool is_switched = true;
  int sm_version = 0;
  int most_members = 0;
  int channels = 0;
  int nvls_channels = 0;  // None without NVLS.
  bool has_collnet = false;
  bool is_grace_blackwell = false;

  int ranks() const { return static_cast<int>(gpus.size()); }
  int nodes() const { return static_cast<int>(islands.size()); }
  bool is_even() const { return most_members * nodes() == ranks(); }
};

// Makes communicators, searching each shape of island once.
class Communicators {
 public:
  Communicators(const Cluster& cluster, const Transports& transports, const Settings& settings, Memo* memo)
      : cluster_(cluster), transports_(transports), settings_(settings), memo_(memo) {}

  Communicator make(std::vector<GpuId> gpus);

 private:
  const TopoGraph& graph_of(const std::vector<GpuId>& members, bool leaves_island);
  int nvls_channels_of(const Communicator& comm) const;
  int channels_of(const Communicator& comm) const;

  const Cluster& cluster_;
  const Transports& transports_;
  const Settings& settings_;
  Memo* memo_;
  std::map<std::vector<int>, TopoGraph> graphs_;
};

Endpoint endpoint_of(const Cluster& cluster, const Island& island, Gateway gateway);

}  // namespace gradwire::nccl
