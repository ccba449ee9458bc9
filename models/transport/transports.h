#pragma once

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "models/constants.h"
#include "models/nccl/settings.h"
#include "models/transport/path.h"
#include "models/transport/sockets.h"
#include "topologies/cluster.h"

namespace gradwire {

struct Endpoint {
  GpuId gpu = 0;
  NetDevice nic;
  GpuId relay = -1;  // With PXN, the GPU beside the NIC, which `gpu` writes to over NVLink.
};

// What a protocol and a channel add to a path.
struct Traffic {
  double inflation = 1;  // Bytes sent for a byte of payload.
  bool flagged = false;  // Readiness travels inside the data, so a receiver need not wait for a whole slice.
  int channel = 0;
  int channels = 1;  // That the connection stands for; each has queue pairs of its own.
  NodeLoad node_load;
  double granule = 0;     // See PathTiming.
  double efficiency = 1;  // `inflation` is divided by this, which takes up links but adds no bytes.
};

std::string_view name_of(Transport transport);
bool is_kernel_tcp(Transport transport);
bool is_verbs(Transport transport);

// Finds the path of a connection as NCCL's transports do: P2P, else shared memory, else the network, with or without
// GPUDirect. Paths are written into a Path of the caller's, to spare allocations.
class Transports {
 public:
  Transports(const Cluster& cluster, const Constants& constants, const nccl::Settings& settings, SocketSpec sockets,
             uint64_t seed);

  bool uses_nvlink(GpuId from, GpuId to) const;
  // The first GPU of those that this one reaches without the network.
  GpuId first_local_peer(GpuId gpu) const;
  Distance distance(GpuId from, GpuId to) const;
  Distance distance(GpuId gpu, NetDevice nic) const;
  bool has_gpu_direct(GpuId gpu, NetDevice nic) const;
  bool can_relay(GpuId from, GpuId relay, NetDevice nic) const;
  std::vector<NetDevice> live_nics(int node) const;
  // The rate that NCCL takes a NIC's port to have.
  Rate reported_rate(Rate port) const;

  // Between two GPUs of one node or NVLink domain.
  void local_path(GpuId from, GpuId to, const Traffic& traffic, Path& path) const;
  void network_path(const Endpoint& from, const Endpoint& to, const Traffic& traffic, Path& path) const;
  // Its three parts, which are all its links unless it runs on the kernel's TCP. The middle one gives its latency.
  void add_sending_side(const Endpoint& from, double inflation, Path& path) const;
  Duration add_crossing(const Endpoint& from, const Endpoint& to, const Traffic& traffic, Path& path) const;
  void add_receiving_side(const Endpoint& to, double inflation, Path& path) const;
  // Half a network path: to or from a switch that reduces, `switches` away.
  void path_to_switch(const Endpoint& from, int switches, Path& path) const;
  void path_from_switch(const Endpoint& to, int switches, Path& path) const;

  // Between a GPU and its NIC's port, for a library that works on host memory. Each byte of payload takes `widening`
  // from there on, and each of those `overhead` on the port.
  void staged_path(const Endpoint& end, bool outward, double widening, double overhead, Path& path) const;

  // A copy engine's way between a GPU and the memory of its CPU.
  Uses host_copy(GpuId gpu, bool to_host) const;

  Warnings warnings() const;

  // Link bytes for a byte that a NIC sends.
  double network_overhead() const { return net().overhead; }
  // Link bytes for a byte of payload on this GPU's NVLink.
  double nvlink_overhead(GpuId gpu) const { return local_of(gpu).nvlink_overhead; }
  Duration nvlink_latency(GpuId gpu) const { return local_of(gpu).nvlink_latency; }

 private:
  // Constants are read on first use, so that a result lists only those that it rests on.
  struct Local {
    double nvlink_overhead;
    Duration nvlink_latency;
  };
  struct Pcie {
    double overhead;
    double early_peer_overhead;
    double root_port_overhead;
  };
  struct Net {
    double overhead;
    Duration latency;
    Duration switch_latency;
    int queue_pairs;
    MessageCosts messages;
    bool needs_clearance;  // A sender waits until the receiver has named a buffer.
    std::optional<Distance> gpu_direct_level;
    bool allows_relay;
    bool reads_gpu_memory;  // When it sends; receiving does not depend on this.
    std::optional<Sockets> sockets;
  };

  const Local& local_of(GpuId gpu) const;
  const Pcie& pcie() const;
  const Net& net() const { return net_ ? *net_ : net_.emplace(read_net()); }
  Net read_net() const;
  std::vector<bool> allowed_ports(const Node& node) const;
  bool allows_p2p(GpuId from, GpuId to) const;
  void add_pcie(Leg& leg, int node, Device from, Device to, double share) const;
  void add_reordering(const Traffic& traffic, Path& path) const;
  void add_nvlink(Leg& leg, GpuId from, GpuId to, double share) const;

  const Cluster& cluster_;
  const Constants& constants_;
  const nccl::Settings& settings_;
  SocketSpec socket_spec_;
  uint64_t seed_;
  bool p2p_enabled_;
  bool shm_enabled_;
  bool nvlink_joins_nodes_;
  mutable std::set<Warning> warnings_;
  mutable std::vector<std::optional<Local>> locals_;  // By group of nodes.
  mutable std::optional<Pcie> pcie_;
  mutable std::optional<Net> net_;
};

}  // namespace gradwire
