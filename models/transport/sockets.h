#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/constants.h"
#include "models/nccl/settings.h"
#include "models/transport/path.h"
#include "sim/warning.h"
#include "topologies/cluster.h"

namespace gradwire {

// Which virtual NIC the nodes have, which sets NCCL's default threads and sockets.
enum class SocketNic { kOther, kGvnic, kEna };

struct SocketSpec {
  SocketNic nic = SocketNic::kOther;
  std::optional<Rate> flow_rate;  // Without it, a flow carries what its thread can copy.
  double flow_spread = 0;         // Relative standard deviations: between flows,
  double flow_drift = 0;          // and of one flow over time.
  std::vector<Rate> flow_rates;   // By socket, instead of flow_rate and flow_spread.
  bool unluckiest = false;  // Every connection has the flows of the cluster's unluckiest, which keeps ranks alike.
  double loss = 0;          // Of a packet, from end to end.
  int cores = 8;            // Of a node.
  int receive_cpus = 0;     // Of a node, over which its NICs hash flows. With 0, no two flows share one.
};

// How busy a collective keeps each of its nodes.
struct NodeLoad {
  int nodes = 1;
  int ranks = 1;                 // On a node.
  int connections_per_node = 1;  // Connections that enter a node.
  Bytes message;                 // The largest that each carries; 0 if unknown.
};

// What one thread of such a node copies through the kernel's TCP stack.
Rate socket_thread_rate(const NodeSpec& node, const SocketSpec& spec, const Constants& constants);
// What all its cores do, for every communicator together.
Rate socket_cores_rate(const NodeSpec& node, const SocketSpec& spec, const Constants& constants);

// Kernel TCP, under NCCL's own transport or under the Fast Socket plugin.
class Sockets {
 public:
  Sockets(const Cluster& cluster, const Constants& constants, const nccl::Settings& settings, SocketSpec spec,
          uint64_t seed);

  // Puts sockets and threads on a network path, which stands for `channels` connections. The path is valid for as
  // long as this object.
  void carry(Path& path, GpuId from, GpuId to, double inflation, int channels, const NodeLoad& node_load,
             uint64_t connection_hash) const;

  const std::set<Warning>& warnings() const { return warnings_; }

 private:
  void read_stock(const nccl::Settings& settings);
  void read_fast(const nccl::Settings& settings);
  int helper_threads(const nccl::Settings& settings, int usual, int least);
  void set_sockets(int64_t threads, int64_t each, int most);
  int receive_cpu(int socket, uint64_t flow_hash) const;
  std::vector<int> worst_sharing(const NodeLoad& node_load) const;
  uint64_t unluckiest_draw(const SocketSetup& setup) const;
  SocketSetup setup_for(const NodeSpec& node, const NodeLoad& node_load, Duration round_trip,
                        double bytes_per_payload) const;
  void add_host_uses(Path& path, GpuId from, GpuId to, double inflation, int channels, Bytes message,
                     const SocketSetup& setup) const;

  const Cluster& cluster_;
  const Constants& constants_;
  SocketSpec spec_;
  uint64_t seed_;
  SocketSetup common_;  // What the variables settle.
  int sockets_ = 1;
  int engines_ = 0;  // Fast Socket's flow engines, if it places flows.
  std::optional<Bytes> unsent_limit_;
  Duration polling_gain_;
  mutable std::map<uint64_t, SocketSetup> setups_;
  mutable std::map<uint64_t, uint64_t> unluckiest_draws_;  // By kind of setup.
  mutable std::set<Warning> warnings_;
};

}  // namespace gradwire
