#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "models/nccl/hardware.h"

namespace gradwire::nccl {

// A wiring under construction for one communicator, operation and choice.
class ChannelBuilder {
 public:
  ChannelBuilder(const Hardware& hardware, const Communicator& communicator, Op operation, Choice chosen);

  const Hardware& hardware() const { return hardware_; }
  const Cluster& cluster() const { return hardware_.cluster; }
  const Constants& constants() const { return hardware_.constants; }
  const Settings& settings() const { return hardware_.settings; }
  const Transports& transports() const { return hardware_.transports; }
  Wiring& wiring() { return builder_.wiring; }

  // A channel's path through an island.
  const GraphChannel& graph_channel(const Island& island, int channel) const {
    return island.graph->channels[channel % comm.graph_channels];
  }
  Traffic traffic(int channel) const;
  // How many channels to lay, for an algorithm whose channels differ only in their graph channels. Where the rest would
  // repeat those link for link, each connection from now on carries their load as well.
  int fold_channels();
  // The same, for channels that repeat after `period` whatever their graph channels.
  int fold_channels(int period);

  // Throws InputError if so many would not fit in memory.
  void reserve(size_t connections);
  // A thread block fences its stores before it tells of them; a switch has no need to.
  ConnectionId connect(const Path& path, bool from_block = true);
  ConnectionId connect_inside(GpuId from, GpuId to);
  ConnectionId connect_across(const Endpoint& from, const Endpoint& to, int channel);

  // What a thread block waits before it tells the receiver of a slice.
  Duration fence() const { return fence_; }

  // What one thread block moves to another GPU, in bytes of payload a second.
  Rate block_rate(GpuId gpu);
  Duration step_overhead() const { return step_overhead_; }
  // A worker with this share of a thread block.
  void add_block(GpuId gpu, double share = 1) { wiring().add_worker(block_rate(gpu) * share, step_overhead_, {}); }
  // The same, for one of the two directions between which a block splits its threads.
  void add_half_block(GpuId gpu, double share);
  // A worker that costs nothing of its own.
  void add_switch() { wiring().add_worker(Rate(kUnlimited), {}, {}); }

  Wiring finish();

  const Communicator& comm;
  const Op op;
  const Choice choice;

 private:
  struct Proxied {
    ConnectionId connection;
    GpuId sender;
    GpuId receiver;
  };

  // What half a block does with a slice that comes alone.
  struct LoneHalf {
    double gain;
    Duration overhead;
  };

  void share_proxies();
  Duration stall_of_crossing() const;

  Hardware hardware_;
  WiringBuilder builder_;
  int window_;
  int copies_ = 1;
  Duration step_overhead_;
  Duration fence_;
  Duration stall_;  // Of each crossing between nodes.
  std::optional<LoneHalf> lone_half_;
  Traffic traffic_;
  std::vector<Proxied> proxied_;
  std::vector<Rate> block_rates_;                           // By group of nodes; zero until needed.
  std::unordered_map<int64_t, ConnectionId> first_inside_;  // By the two GPUs.
  Path path_;
};

// Each connects every channel of its algorithms.
void connect_rings(ChannelBuilder& builder);
void connect_pat(ChannelBuilder& builder);
void connect_trees(ChannelBuilder& builder);  // Tree, CollNetChain and SwitchML.
void connect_heads(ChannelBuilder& builder);  // NVLS, NVLSTree and CollNetDirect.
void connect_p2p(ChannelBuilder& builder);

Wiring wiring_of(const Hardware& hardware, const Communicator& comm, Op op, Choice choice);

}  // namespace gradwire::nccl
