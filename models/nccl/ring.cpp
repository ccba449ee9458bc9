#include <algorithm>
#include <utility>

#include "models/nccl/channel_builder.h"

namespace gradwire::nccl {
namespace {

// A GPU on a ring. The first of an island receives by a NIC, and the last sends by one.
struct RingRank {
  GpuId gpu;
  bool leaves_island = false;
  Endpoint in;
  Endpoint out;
};

std::vector<RingRank> ring_of(const ChannelBuilder& builder, int channel) {
  std::vector<RingRank> ring;
  ring.reserve(builder.comm.ranks());
  for (int index = 0; index < builder.comm.nodes(); ++index) {
    const Island& island = builder.comm.islands[index];
    const GraphChannel& route = builder.graph_channel(island, channel);
    const auto first = static_cast<ptrdiff_t>(ring.size());
    for (const int member : route.order) ring.push_back({island.members[member]});
    if (builder.comm.nodes() == 1) break;

    Endpoint in = endpoint_of(builder.cluster(), island, route.entry);
    Endpoint out = endpoint_of(builder.cluster(), island, route.exit);
    if (out.gpu != ring.back().gpu) {
      out.relay = std::exchange(out.gpu, ring.back().gpu);
    } else if (index % 2 == 1 && route.entry.first_port != route.exit.first_port) {
      // Every other island runs backwards, which keeps the traffic on its rail.
      std::reverse(ring.begin() + first, ring.end());
      std::swap(in, out);
    }
    ring[first].in = in;
    ring.back().out = out;
    ring.back().leaves_island = true;
  }
  return ring;
}

void add_ring_workers(ChannelBuilder& builder, const std::vector<RingRank>& ring,
                      const std::vector<ConnectionId>& onward) {
  Wiring& wiring = builder.wiring();
  const size_t n = ring.size();
  for (size_t i = 0; i < n; ++i) {
    const std::span in(&onward[(i + n - 1) % n], wiring.is_ring || i > 0 ? 1 : 0);
    const std::span out(&onward[i], wiring.is_ring || i < n - 1 ? 1 : 0);
    builder.add_block(ring[i].gpu);
    if (wiring.is_ring) wiring.add_primitive({}, out);
    wiring.add_primitive(in, out, wiring.is_ring ? wiring.depth - 1 : 1);
    if (wiring.is_ring) wiring.add_primitive(in, {});
  }
}

}  // namespace

// A chunk goes n - 1 hops to be reduced or gathered, and twice that for both. A broadcast or a reduction is the ring
// cut open at its root.
void connect_rings(ChannelBuilder& builder) {
  Wiring& wiring = builder.wiring();
  const int n = builder.comm.ranks();
  wiring.is_ring = builder.op != Op::kBroadcast && builder.op != Op::kReduce;
  wiring.depth = builder.op == Op::kAllReduce ? 2 * (n - 1) : n - 1;
  std::vector<ConnectionId> onward(n);
  const int channels = builder.fold_channels();
  builder.reserve(onward.size() * channels);
  for (int channel = 0; channel < channels; ++channel) {
    std::vector<RingRank> ring = ring_of(builder, channel);
    if (!wiring.is_ring) {
      const auto root = std::ranges::find(ring, builder.comm.gpus.front(), &RingRank::gpu);
      std::rotate(ring.begin(), builder.op == Op::kBroadcast ? root : root + 1, ring.end());
    }
    for (int i = 0; i < (wiring.is_ring ? n : n - 1); ++i) {
      const RingRank& next = ring[(i + 1) % n];
      onward[i] = ring[i].leaves_island ? builder.connect_across(ring[i].out, next.in, channel)
                                        : builder.connect_inside(ring[i].gpu, next.gpu);
    }
    add_ring_workers(builder, ring, onward);
  }
}

}  // namespace gradwire::nccl
