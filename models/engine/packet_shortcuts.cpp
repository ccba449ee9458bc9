#include "models/engine/packet_shortcuts.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "models/congestion/queue.h"
#include "models/engine/extrapolation.h"
#include "models/engine/folding.h"

namespace gradwire {
namespace {

// The three runs are this many halves of the settled length, and together 4.5 times it.
constexpr std::array kHalvesPlayed{2, 3, 4};
constexpr double kLengthsPlayed = 4.5;
constexpr double kMostErrorOfPace = 0.005;
// A queue that still grows by more than this share may yet reach a threshold.
constexpr double kMostQueueGrowth = 0.1;
// Folding is given up for a whole call that takes no longer, in seconds.
constexpr double kLongestReplay = 5;

bool met_chance(const PacketRun& run) {
  return std::ranges::any_of(std::array{"marks", "drops", "losses"},
                             [&](const char* name) { return run.figures.at(name) > 0; });
}

}  // namespace

ShortenedCall::ShortenedCall(const KernelPlan& plan, const PacketOptions& options, const Shortcuts& shortcuts)
    : whole_{plan.wiring(), plan.chunking},
      whole_effort_(packet_effort(plan.hardware, whole_)),
      seconds_(whole_effort_.seconds) {
  const ClusterSpec& spec = plan.hardware.cluster.spec();
  // TCP's windows never settle, and SwitchML's workers all meet in one pool.
  if (!is_verbs(spec.transport) || plan.choice.method.algorithm == nccl::Algorithm::kSwitchMl) return;
  const bool leaves_queues_to_chance = !options.pfc || (options.dcqcn && spec.transport == Transport::kRoce);
  const LinkLoads& loads = *plan.link_loads();
  if (options.loss > 0 || (leaves_queues_to_chance && standing_queue(plan, loads))) return;

  if (shortcuts.fold) {
    AlikeParts parts = one_of_alike_parts(whole_.wiring, plan.hardware.cluster);
    if (2 * parts.wiring.crossings.size() <= whole_.wiring.crossings.size()) {
      folded_ = {std::move(parts.wiring), plan.chunking, std::move(parts.copies)};
      seconds_ = packet_effort(plan.hardware, *folded_).seconds;
    }
  }
  const MainLoop loop = main_loop(whole_.wiring, plan.chunking);
  length_ = loop.iterations;
  if (shortcuts.skip_periods && static_cast<double>(length_) >= 2 * kLengthsPlayed * static_cast<double>(loop.settled))
    settled_ = loop.settled;
}

PacketEffort ShortenedCall::effort() const {
  const double share = settled_ > 0 ? kLengthsPlayed * static_cast<double>(settled_) / static_cast<double>(length_) : 1;
  return {whole_effort_.packets, seconds_ * share};
}

// For s settled iterations and n in all, each count is C(n) = C(2s) + (C(2s) - C(s)) k, where k = n / s - 2, and so is
// the time. The paces of the two halves of that span would give times 2 |T(s) - 2 T(1.5s) + T(2s)| k apart.
std::optional<PacketRun> ShortenedCall::play_steady(const PacketWork& work, const Play& play) const {
  if (settled_ == 0) return std::nullopt;
  std::vector<PacketRun> runs;
  runs.reserve(kHalvesPlayed.size());
  for (const int halves : kHalvesPlayed) {
    PacketWork shorter = work;
    set_main_loop(shorter.wiring, shorter.chunking, settled_ * halves / 2);
    if (met_chance(runs.emplace_back(play(shorter, halves / 2.0 / kLengthsPlayed)))) return std::nullopt;
  }
  const double spans = static_cast<double>(length_) / static_cast<double>(settled_) - 2;
  PacketRun run = runs[2];
  run.time += (runs[2].time - runs[0].time) * spans;
  const double error = 2 * std::abs((runs[0].time + runs[2].time - 2 * runs[1].time) / run.time) * spans;
  if (error > kMostErrorOfPace || runs[2].figures["max_queue"] > (1 + kMostQueueGrowth) * runs[1].figures["max_queue"])
    return std::nullopt;
  for (const char* count : {"packets", "retransmissions", "timeouts", "pauses", "paused"})
    run.figures[count] += std::max(0.0, runs[2].figures[count] - runs[0].figures[count]) * spans;
  return run;
}

ShortenedCall::Outcome ShortenedCall::play(const Play& play) const {
  const PacketWork& work = folded_ ? *folded_ : whole_;
  std::optional<PacketRun> steady = play_steady(work, play);
  if (steady) return {std::move(*steady)};
  PacketRun run = play(work, 1);
  if (!folded_ || !met_chance(run)) return {std::move(run)};
  return whole_effort_.seconds > kLongestReplay ? Outcome{std::move(run), true} : Outcome{play(whole_, 1)};
}

}  // namespace gradwire
