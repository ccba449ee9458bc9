#include "workloads/training/schedule.h"

#include <algorithm>

namespace gradwire {
namespace {

int round_count(const Layout& layout, int micro_batches) { return std::max(1, micro_batches / layout.pp); }

}  // namespace

int longest_round(const Layout& layout, int micro_batches) {
  return static_cast<int>(ceil_div(micro_batches, round_count(layout, micro_batches)));
}

std::vector<Turn> turns_of(const Layout& layout, int stage, int micro_batches) {
  const int rounds = round_count(layout, micro_batches);
  std::vector<Turn> forward;
  for (int round = 0; round < rounds; ++round) {
    const auto start = [&](int64_t index) { return static_cast<int>(index * micro_batches / rounds); };
    for (int chunk = 0; chunk < layout.vpp; ++chunk) {
      for (int i = start(round); i < start(round + 1); ++i) forward.push_back({Turn::Kind::kForward, chunk, i});
    }
  }

  const int total = static_cast<int>(forward.size());
  const int later_stages = layout.pp - 1 - stage;
  const int warm_up =
      layout.vpp == 1 ? later_stages : 2 * later_stages + (layout.vpp - 1) * longest_round(layout, micro_batches);
  const bool splits = layout.schedule == Schedule::kZeroBubble;

  std::vector<Turn> turns;
  for (int next = 0; next < total + warm_up + stage; ++next) {
    const int back = next - warm_up;
    const int weights = back - stage;
    if (next < total) turns.push_back(forward[next]);
    if (back >= 0 && back < total) {
      turns.push_back({Turn::Kind::kBackward, layout.vpp - 1 - forward[back].chunk, forward[back].micro_batch});
    }
    if (splits && weights >= 0) turns.push_back({Turn::Kind::kWeights, 0, weights});
  }
  return turns;
}

}  // namespace gradwire
