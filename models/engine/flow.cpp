#include "models/engine/flow.h"

#include <algorithm>

#include "models/engine/player.h"

namespace gradwire {
namespace {

// About a tenth of a second.
constexpr double kMostSlices = 400'000;

// One of a collective's three nested loops. Once it has settled, each further turn adds the same time.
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

// A ring with `skipped` fewer steps in the middle of each round.
Wiring shortened(Wiring wiring, int longest, int64_t skipped) {
  for (Wiring::Stage& stage : wiring.stages) {
    if (stage.repeats == longest) stage.repeats -= static_cast<int>(skipped);
  }
  return wiring;
}

}  // namespace

double slices_in(const Wiring& wiring, const Chunking& chunking) {
  double chunks = 0;
  for (const Wiring::Stage& stage : wiring.stages) chunks += stage.repeats;
  return chunks * static_cast<double>(chunking.rounds) * static_cast<double>(chunking.slices);
}

std::optional<Duration> rehearse(const Wiring& wiring, const Chunking& chunking, const Shortcuts& shortcuts) {
  if (wiring.workers.empty()) return Duration();
  const int longest = std::ranges::max(wiring.stages, {}, &Wiring::Stage::repeats).repeats;
  const int window = std::ranges::max(wiring.connections, {}, &Wiring::Connection::window).window;
  const auto loop = [&](int64_t turns, int64_t settled) {
    return Loop{turns, shortcuts.skip_periods ? settled : turns};
  };
  // Whole windows, because a connection that waits for credits sends in bursts of one. A pipeline must fill first.
  const int64_t pipeline = window * (1 + ceil_div(wiring.depth, window));
  const Loop rounds =
      loop(chunking.rounds, wiring.is_ring ? ceil_div(4 * window, longest * chunking.slices) : pipeline);
  const Loop steps = loop(longest, 64);
  const Loop slices = loop(chunking.slices, int64_t{2} * window);

  const double played = slices_in(wiring, {rounds.turns_played(), slices.turns_played()}) *
                        static_cast<double>(steps.turns_played()) / longest;
  if (shortcuts.closed_form && played > kMostSlices) return std::nullopt;

  return steps.time([&](int64_t step_count) {
    const Wiring shorter = step_count < longest ? shortened(wiring, longest, longest - step_count) : Wiring();
    return rounds.time([&](int64_t round_count) {
      return slices.time([&](int64_t slice_count) {
        return play_alone(step_count < longest ? shorter : wiring, {round_count, slice_count, chunking.slice});
      });
    });
  });
}

}  // namespace gradwire
