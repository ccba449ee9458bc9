#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace gradwire {

// A run's days over the deadline, on so many GPUs. Empty if it cannot run there.
using Overrun = std::function<std::optional<double>(int64_t gpus)>;

// Calls `overrun_at` with a few sizes, the first being `start`, until it has found one that meets the deadline with the
// next smaller one missing it, or until more GPUs no longer help. Sizes are whole nodes: 1 to 8, and then four to each
// doubling (10, 12, 14, 16, 20, ...), since others divide into few layouts.
void seek_smallest_size(int64_t start, int64_t gpus_per_node, const Overrun& overrun_at);

}  // namespace gradwire
