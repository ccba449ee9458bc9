#include "models/engine/flow.h"

#include <algorithm>

#include "models/engine/player.h"

namespace gradwire {
namespace {

// About a tenth of a second.
constexpr double kMostSlices = 400'000;
// A whole number of nodes of any usual size.
constexpr int kSettledRingSteps = 48;

// One of a collective's two nested loops. Once it has settled, each further turn adds the same time.
struct Loop {
  int64_t turns;
  int64_t settled;

  bool is_long() const { return turns > 3 * settled; }
  int64_t turns_played() const { return is_long() ? 3 * settled : turns; }

  template <class Play>
  Duration time(Play play) const {
    if (!is_long()) return play(turns);
    const Duration once = play(settled);
    const Duration twice = play(2 * settled);
    return twice + (twice - once) * (static_cast<double>(turns - 2 * settled) / static_cast<double>(settled));
  }
};

// A ring of one round, in which each worker passes on this many chunks.
Wiring with_steps(Wiring ring, int64_t steps) {
  for (const Wiring::Worker& worker : ring.workers)
    ring.stages[worker.stages.first + 1].repeats = static_cast<int>(steps);
  return ring;
}

// Fast Socket finds its pace only once a slow flow's send buffer is full. That fills at the rate at which the sender
// outruns the flow, so a gain of an eighth takes eight buffers to show. Along a pipeline they fill one by one.
int64_t slices_to_fill_kernels(const Wiring& wiring, const Chunking& chunking) {
  int64_t most = 0;
  for (const Wiring::Connection& connection : wiring.connections) {
    const SocketFlows& flows = connection.timing.sockets;
    if (flows.setup == nullptr) continue;
    most = std::max(most, flows.setup->dealt_blindly(chunking.slice.real() * connection.scale, flows.draw));
  }
  return 8 * most * (wiring.is_ring ? 1 : wiring.depth);
}

}  // namespace

double slices_in(const Wiring& wiring, const Chunking& chunking) {
  double chunks = 0;
  for (const Wiring::Stage& stage : wiring.stages) chunks += stage.repeats;
  return chunks * static_cast<double>(chunking.rounds) * static_cast<double>(chunking.slices);
}

std::optional<Duration> rehearse(const Wiring& wiring, const Chunking& chunking, const Shortcuts& shortcuts) {
  if (wiring.workers.empty()) return Duration();
  const int window = std::ranges::max(wiring.connections, {}, &Wiring::Connection::window).window;
  // Flows that drift or lose packets have a steady pace only on average.
  const bool is_unsteady = std::ranges::any_of(wiring.connections, [](const Wiring::Connection& connection) {
    return connection.timing.sockets.setup != nullptr && connection.timing.sockets.setup->varies_in_time();
  });
  const int64_t filling = slices_to_fill_kernels(wiring, chunking);
  const auto loop = [&](int64_t turns, int64_t settled, int64_t slices_a_turn) {
    const int64_t times = std::max<int64_t>(is_unsteady ? 8 : 1, ceil_div(filling, settled * slices_a_turn));
    return Loop{turns, shortcuts.skip_periods ? settled * times : turns};
  };
  // Whole windows, because a connection that waits for credits sends in bursts of one. A pipeline must fill first.
  const Loop outer = wiring.is_ring
                         ? loop(wiring.chunks_in(wiring.stages[1], chunking.rounds), kSettledRingSteps, chunking.slices)
                         : loop(chunking.rounds, window * (1 + ceil_div(wiring.depth, window)), chunking.slices);
  const Loop inner = loop(chunking.slices, int64_t{2} * window, 1);

  const size_t turning = wiring.is_ring ? wiring.workers.size() : wiring.stages.size();
  const double played = 1.0 * turning * outer.turns_played() * inner.turns_played();
  if (shortcuts.closed_form && played > kMostSlices) return std::nullopt;

  return outer.time([&](int64_t turns) {
    return inner.time([&](int64_t slices) {
      Chunking shorter = chunking;
      shorter.slices = slices;
      if (!outer.is_long()) return play_alone(wiring, shorter);
      shorter.rounds = wiring.is_ring ? 1 : turns;
      return wiring.is_ring ? play_alone(with_steps(wiring, turns), shorter) : play_alone(wiring, shorter);
    });
  });
}

}  // namespace gradwire
