#include "models/engine/extrapolation.h"

#include <algorithm>

#include "models/engine/player.h"
#include "sim/memo.h"

namespace gradwire {
namespace {

// A ring's closed form is so close that playing is worth far less. That of sockets is only a mean.
constexpr double kMostRingSlices = 20'000;
// A whole number of nodes of any usual size.
constexpr int kSettledRingSteps = 48;

// One of a collective's two nested loops. Once it has settled, after s iterations, each further one adds the same time,
// so two short runs give the time of n:  T(n) = T(2s) + (T(2s) - T(s)) (n - 2s) / s.
struct Loop {
  int64_t iterations;
  int64_t settled;

  bool is_long() const { return iterations > 3 * settled; }
  int64_t iterations_played() const { return is_long() ? 3 * settled : iterations; }

  template <class Play>
  Duration time(Play play) const {
    if (!is_long()) return play(iterations);
    const Duration once = play(settled);
    const Duration twice = play(2 * settled);
    return twice + (twice - once) * (static_cast<double>(iterations - 2 * settled) / static_cast<double>(settled));
  }
};

// A ring of one round, in which each worker passes on this many chunks.
Wiring with_steps(Wiring ring, int64_t steps) {
  for (const Wiring::Worker& worker : ring.workers)
    ring.primitives[worker.primitives.first + 1].repeats = static_cast<int>(steps);
  return ring;
}

// Fast Socket finds its pace only once a slow flow's send buffer is full. That fills at the rate at which the sender
// outruns the flow, so a gain of an eighth takes eight buffers to show. Along a pipeline they fill one by one.
int64_t slices_to_fill_kernels(const Wiring& wiring, const Chunking& chunking) {
  int64_t most = 0;
  for (const Wiring::Connection& connection : wiring.connections) {
    const SocketFlows& flows = connection.timing->sockets;
    if (flows.setup == nullptr) continue;
    most = std::max(most, flows.setup->dealt_blindly(chunking.slice.real() * connection.scale, flows.draw));
  }
  return 8 * most * (wiring.is_ring ? 1 : wiring.depth);
}

int widest_window(const Wiring& wiring, const Chunking& chunking) {
  int widest = 0;
  for (const Wiring::Connection& each : wiring.connections) widest = std::max(widest, each.window_for(chunking));
  return widest;
}

double most_slices_worth_playing(const Wiring& wiring, const Shortcuts& shortcuts) {
  const bool has_sockets = std::ranges::any_of(wiring.connections, [](const Wiring::Connection& connection) {
    return connection.timing->sockets.setup != nullptr;
  });
  return wiring.is_ring && !has_sockets ? std::min(shortcuts.most_slices, kMostRingSlices) : shortcuts.most_slices;
}

// Whole windows, because a connection that waits for credits sends in bursts of one. A pipeline must fill first.
int64_t settled_rounds(const Wiring& wiring, int window) { return window * (1 + ceil_div(wiring.depth, window)); }

}  // namespace

MainLoop main_loop(const Wiring& wiring, const Chunking& chunking) {
  if (wiring.is_ring) return {wiring.chunks_in(wiring.primitives[1], chunking.rounds), kSettledRingSteps};
  const int window = widest_window(wiring, chunking);
  if (chunking.rounds > 1) return {chunking.rounds, settled_rounds(wiring, window)};
  return {chunking.slices, int64_t{2} * window};
}

void set_main_loop(Wiring& wiring, Chunking& chunking, int64_t iterations) {
  if (wiring.is_ring) {
    wiring = with_steps(std::move(wiring), iterations);
    chunking.rounds = 1;
  } else {
    (chunking.rounds > 1 ? chunking.rounds : chunking.slices) = iterations;
  }
}

uint64_t with_chunking(uint64_t signature, const Chunking& chunking) {
  const auto [rounds, slices, slice, block_work] = chunking;
  return hash_of(signature, rounds, slices, slice.count(), block_work);
}

std::optional<Extrapolation> play_and_extrapolate(const Wiring& wiring, const Chunking& chunking,
                                                  const Shortcuts& shortcuts, Memo* memo, uint64_t signature) {
  if (wiring.workers.empty()) return Extrapolation();
  const int window = widest_window(wiring, chunking);
  // Flows that drift or lose packets have a steady pace only on average.
  const bool is_unsteady = std::ranges::any_of(wiring.connections, [](const Wiring::Connection& connection) {
    return connection.timing->sockets.setup != nullptr && connection.timing->sockets.setup->varies_in_time();
  });
  const int64_t filling = slices_to_fill_kernels(wiring, chunking);
  const auto loop = [&](int64_t iterations, int64_t settled, int64_t slices_each) {
    const int64_t times = std::max<int64_t>(is_unsteady ? 8 : 1, ceil_div(filling, settled * slices_each));
    return Loop{iterations, shortcuts.skip_periods ? settled * times : iterations};
  };
  const Loop outer =
      wiring.is_ring ? loop(wiring.chunks_in(wiring.primitives[1], chunking.rounds), kSettledRingSteps, chunking.slices)
                     : loop(chunking.rounds, settled_rounds(wiring, window), chunking.slices);
  const Loop inner = loop(chunking.slices, int64_t{2} * window, 1);

  const size_t looping = wiring.is_ring ? wiring.workers.size() : wiring.primitives.size();
  const double played = 1.0 * looping * outer.iterations_played() * inner.iterations_played();
  if (shortcuts.closed_form && played > most_slices_worth_playing(wiring, shortcuts)) return std::nullopt;

  const auto play = [&](int64_t iterations, int64_t slices) {
    Chunking shorter = chunking;
    shorter.slices = slices;
    if (outer.is_long()) shorter.rounds = wiring.is_ring ? 1 : iterations;
    const int64_t steps = outer.is_long() && wiring.is_ring ? iterations : 0;
    return recalled(memo, with_chunking(hash_of(signature, steps), shorter), [&] {
      return steps > 0 ? play_alone(with_steps(wiring, steps), shorter) : play_alone(wiring, shorter);
    });
  };
  const Duration time = outer.time(
      [&](int64_t iterations) { return inner.time([&](int64_t slices) { return play(iterations, slices); }); });
  return Extrapolation{time, outer.is_long() || inner.is_long()};
}

}  // namespace gradwire
