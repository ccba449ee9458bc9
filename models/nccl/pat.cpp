#include <algorithm>
#include <bit>

#include "models/nccl/channel_builder.h"

namespace gradwire::nccl {

// Parallel aggregated trees, for one GPU a node: in lg n steps a rank exchanges with peers at distances of 2^k. An
// all-gather starts far away with one chunk and doubles as the distance halves; a reduce-scatter is its mirror.
void connect_pat(ChannelBuilder& builder) {
  Wiring& wiring = builder.wiring();
  const int n = builder.comm.ranks();
  const int steps = std::bit_width(static_cast<unsigned>(n - 1));
  wiring.depth = steps;
  const auto distance_of = [&](int step) { return 1 << (builder.op == Op::kAllGather ? steps - 1 - step : step); };
  // A peer at distance d gets the chunks of the ranks at odd multiples of d.
  const auto chunks_of = [&](int step) {
    return static_cast<double>(ceil_div(n - distance_of(step), int64_t{2} * distance_of(step)));
  };

  std::vector<ConnectionId> sent(static_cast<size_t>(steps) * n);
  const int channels = builder.fold_channels();
  builder.reserve(sent.size() * channels);
  for (int channel = 0; channel < channels; ++channel) {
    const auto endpoint = [&](int rank) {
      const Island& island = builder.comm.islands[rank % n];
      return endpoint_of(builder.cluster(), island, builder.graph_channel(island, channel).entry);
    };
    for (int step = 0; step < steps; ++step) {
      for (int rank = 0; rank < n; ++rank) {
        sent[step * n + rank] = builder.connect_across(endpoint(rank), endpoint(rank + distance_of(step)), channel);
      }
    }
    for (int rank = 0; rank < n; ++rank) {
      for (int step = 0; step <= steps; ++step) {
        const std::span in = step > 0 ? std::span(&sent[(step - 1) * n + (rank + n - distance_of(step - 1)) % n], 1)
                                      : std::span<ConnectionId>();
        const std::span out = step < steps ? std::span(&sent[step * n + rank], 1) : std::span<ConnectionId>();
        builder.add_block(builder.comm.gpus[rank]);
        wiring.add_primitive(in, out, 1, chunks_of(std::min(step, steps - 1)));
      }
    }
  }
}

}  // namespace gradwire::nccl
