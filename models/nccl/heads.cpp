#include "models/nccl/reduction_tree.h"

// Algorithms in which each of a few GPUs, the heads, reduces one part of the buffer for its whole island: through
// NVSwitch's multicast (NVLS), or from direct writes (CollNetDirect). Every GPU scatters a chunk for each head, and
// gathers one from each. Between islands, like heads are joined by trees or by reducing switches.
namespace gradwire::nccl {
namespace {

class IslandHeads {
 public:
  IslandHeads(ChannelBuilder& builder, const Island& island, double share)
      : builder_(builder),
        island_(island),
        multicasts_(builder.choice.method.algorithm != Algorithm::kCollNetDirect),
        share_(share) {
    if (multicasts_) {
      const Constants& constants = builder.constants();
      const std::string& architecture = builder.cluster().gpu(island.members.front()).architecture;
      efficiency_ = constants.number(constants.name_for("nvlink", architecture, "multicast_efficiency"));
    }
    for (int head = 0; head < builder.comm.heads; ++head)
      heads.push_back({island.members[island.graph->heads[head].member]});
    if (builder.op != Op::kAllGather) connect_scatter();
    if (builder.op != Op::kReduceScatter) connect_gather();
  }

  std::vector<TreeVertex> heads;

 private:
  enum Direction { kOut, kIn };

  // A connection between a GPU and the switch, which puts `chunks` on the GPU's port for each that it carries. The
  // switch fetches from a GPU's own buffer and delivers into it, so the port is busy while the switch is.
  ConnectionId connect(GpuId gpu, Direction direction, double chunks) {
    const Transports& transports = builder_.transports();
    Path path;
    chunks /= efficiency_;
    // Without multicast it is the block that writes to its peers.
    (direction == kOut && multicasts_ ? path.load : path.store).uses = {
        {builder_.cluster().nvswitch_port(gpu) + direction, chunks * transports.nvlink_overhead(gpu)}};
    path.timing.latency = path.timing.credit_latency = transports.nvlink_latency(gpu);
    return builder_.connect(path, direction == kOut);
  }

  // Without multicast a head exchanges a chunk with each other GPU, and a GPU none with itself.
  double chunks_at_head() const { return multicasts_ ? 1 : static_cast<double>(island_.members.size() - 1); }
  double share_at_member() const {
    return multicasts_ ? 1 : chunks_at_head() / static_cast<double>(island_.members.size());
  }

  void connect_scatter() {
    const int parts = builder_.comm.heads;
    std::vector<ConnectionId> inputs;
    std::vector<ConnectionId> outputs;
    for (const GpuId gpu : island_.members) {
      inputs.push_back(connect(gpu, kOut, share_at_member()));
      builder_.add_block(gpu, share_);
      builder_.wiring().add_primitive({}, {&inputs.back(), 1}, 1, parts);
    }
    outputs.reserve(heads.size());
    for (TreeVertex& head : heads)
      outputs.push_back(head.from_children.emplace_back(connect(head.gpu, kIn, chunks_at_head())));
    builder_.add_switch();
    builder_.wiring().add_primitive(inputs, outputs);
  }

  void connect_gather() {
    const int parts = builder_.comm.heads;
    std::vector<ConnectionId> inputs;
    std::vector<ConnectionId> outputs;
    inputs.reserve(heads.size());
    for (TreeVertex& head : heads)
      inputs.push_back(head.to_children.emplace_back(connect(head.gpu, kOut, chunks_at_head())));
    for (const GpuId gpu : island_.members) {
      outputs.push_back(connect(gpu, kIn, share_at_member() * parts));
      builder_.add_block(gpu, share_);
      builder_.wiring().add_primitive({&outputs.back(), 1}, {}, 1, parts);
    }
    builder_.add_switch();
    builder_.wiring().add_primitive(inputs, outputs);
  }

  ChannelBuilder& builder_;
  const Island& island_;
  bool multicasts_;
  double share_;
  double efficiency_ = 1;
};

}  // namespace

void connect_heads(ChannelBuilder& builder) {
  const Communicator& comm = builder.comm;
  const bool uses_trees = builder.choice.method.algorithm == Algorithm::kNvlsTree;
  const double share = builder.constants().number("nccl.nvls.block_share");
  builder.wiring().depth = 4 + 2 * (uses_trees ? tree_levels(comm) : std::min(1, comm.nodes() - 1));
  const int channels = builder.fold_channels(uses_trees ? 2 : 1);
  builder.reserve((size_t{2} * comm.ranks() + size_t{4} * comm.heads * comm.nodes()) * channels);
  for (int channel = 0; channel < channels; ++channel) {
    std::vector<IslandHeads> islands;
    islands.reserve(comm.nodes());
    for (const Island& island : comm.islands) islands.emplace_back(builder, island, share);
    for (int head = 0; comm.nodes() > 1 && head < comm.heads; ++head) {
      const auto junction = [&](int node, int /*side*/) {
        const Island& island = comm.islands[node];
        return Junction{endpoint_of(builder.cluster(), island, island.graph->heads[head]), &islands[node].heads[head]};
      };
      if (uses_trees) {
        join_by_tree(builder, channel, channel % 2, junction);
      } else {
        join_by_switch(builder, junction);
      }
    }
    for (const IslandHeads& island : islands) {
      for (const TreeVertex& head : island.heads) add_workers(builder, head, share);
    }
  }
}

}  // namespace gradwire::nccl
