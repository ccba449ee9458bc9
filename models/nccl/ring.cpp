#include <algorithm>
#include <utility>

#include "models/nccl/layout.h"

namespace gradwire::nccl {
namespace {

// A GPU on a ring. The first of an island receives by a NIC, and the last sends by one.
struct Stop {
  GpuId gpu;
  bool leaves_island = false;
  Endpoint in;
  Endpoint out;
};

std::vector<Stop> stops_of(const Layout& layout, int channel) {
  std::vector<Stop> stops;
  stops.reserve(layout.comm.ranks());
  for (int index = 0; index < layout.comm.nodes(); ++index) {
    const Island& island = layout.comm.islands[index];
    const Segment& segment = layout.segment(island, channel);
    const auto first = static_cast<ptrdiff_t>(stops.size());
    for (const int member : segment.order) stops.push_back({island.members[member]});
    if (layout.comm.nodes() == 1) break;

    Endpoint in = endpoint_of(layout.cluster(), island, segment.entry);
    Endpoint out = endpoint_of(layout.cluster(), island, segment.exit);
    if (out.gpu != stops.back().gpu) {
      out.relay = std::exchange(out.gpu, stops.back().gpu);
    } else if (index % 2 == 1 && segment.entry.first_port != segment.exit.first_port) {
      // Every other island runs backwards, which keeps the traffic on its rail.
      std::reverse(stops.begin() + first, stops.end());
      std::swap(in, out);
    }
    stops[first].in = in;
    stops.back().out = out;
    stops.back().leaves_island = true;
  }
  return stops;
}

void add_ring_workers(Layout& layout, const std::vector<Stop>& stops, const std::vector<ConnectionId>& onward) {
  Wiring& wiring = layout.wiring();
  const size_t n = stops.size();
  for (size_t i = 0; i < n; ++i) {
    const std::span in(&onward[(i + n - 1) % n], wiring.is_ring || i > 0 ? 1 : 0);
    const std::span out(&onward[i], wiring.is_ring || i < n - 1 ? 1 : 0);
    layout.add_block(stops[i].gpu);
    if (wiring.is_ring) wiring.add_stage({}, out);
    wiring.add_stage(in, out, wiring.is_ring ? wiring.depth - 1 : 1);
    if (wiring.is_ring) wiring.add_stage(in, {});
  }
}

}  // namespace

// A chunk goes n - 1 hops to be reduced or gathered, and twice that for both. A broadcast or a reduction is the ring
// cut open at its root.
void lay_rings(Layout& layout) {
  Wiring& wiring = layout.wiring();
  const int n = layout.comm.ranks();
  wiring.is_ring = layout.op != Op::kBroadcast && layout.op != Op::kReduce;
  wiring.depth = layout.op == Op::kAllReduce ? 2 * (n - 1) : n - 1;
  std::vector<ConnectionId> onward(n);
  const int channels = layout.fold_channels();
  layout.reserve(onward.size() * channels);
  for (int channel = 0; channel < channels; ++channel) {
    std::vector<Stop> stops = stops_of(layout, channel);
    if (!wiring.is_ring) {
      const auto root = std::ranges::find(stops, layout.comm.gpus.front(), &Stop::gpu);
      std::rotate(stops.begin(), layout.op == Op::kBroadcast ? root : root + 1, stops.end());
    }
    for (int i = 0; i < (wiring.is_ring ? n : n - 1); ++i) {
      const Stop& next = stops[(i + 1) % n];
      onward[i] = stops[i].leaves_island ? layout.connect_across(stops[i].out, next.in, channel)
                                         : layout.connect_inside(stops[i].gpu, next.gpu);
    }
    add_ring_workers(layout, stops, onward);
  }
}

}  // namespace gradwire::nccl
