#include "studies/size_search.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "sim/units.h"

namespace gradwire {
namespace {

constexpr int64_t kMostSoughtGpus = 1 << 15;
// Time falls less than in proportion to the GPUs, so a longer leap would be a poor guess.
constexpr double kLongestLeap = 8;

std::vector<int64_t> sought_sizes(int64_t gpus_per_node) {
  std::vector<int64_t> sizes;
  for (uint64_t nodes = 1; static_cast<int64_t>(nodes) * gpus_per_node <= kMostSoughtGpus;
       nodes += std::max<uint64_t>(1, std::bit_floor(nodes) / 8))
    sizes.push_back(static_cast<int64_t>(nodes) * gpus_per_node);
  return sizes;
}

}  // namespace

void seek_smallest_size(int64_t start, int64_t gpus_per_node, const Overrun& overrun_at) {
  std::vector<int64_t> open = sought_sizes(gpus_per_node);
  bool has_met = false;
  double least_overrun = kUnlimited;
  for (int64_t size = start;;) {
    const std::optional<double> overrun = overrun_at(size);
    const bool meets = overrun && *overrun <= 1;
    has_met = has_met || meets;
    if (overrun && !has_met && *overrun >= least_overrun) return;
    if (overrun) least_overrun = std::min(least_overrun, *overrun);
    std::erase_if(open, [&](int64_t other) { return meets ? other >= size : other <= size; });
    if (open.empty()) return;
    // The size that would just do if time fell in proportion to the GPUs.
    const double guess = size * std::clamp(overrun.value_or(2), 1 / kLongestLeap, kLongestLeap);
    const auto next = std::ranges::find_if(open, [&](int64_t other) { return other >= guess; });
    size = next == open.end() ? open.back() : *next;
  }
}

}  // namespace gradwire
