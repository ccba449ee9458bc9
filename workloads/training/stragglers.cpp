#include "workloads/training/stragglers.h"

#include <boost/math/distributions/normal.hpp>

#include "sim/error.h"

namespace gradwire {

// Blom's approximation puts the i-th smallest of n draws at the quantile (i - 3/8) / (n + 1/4). For i = n, that leaves
// (5/8) / (n + 1/4) of the distribution above it.
double expected_largest_draw(int count) {
  precondition(count > 0, "there is a draw");
  const double tail = 0.625 / (count + 0.25);
  return quantile(complement(boost::math::normal(), tail));
}

// The slowest GPU of all is in one stage, and seldom in the first or the last.
double expected_slowdown(const TrainingRun& run, int stage, const Constants& constants) {
  const int among = stage == (run.layout.pp - 1) / 2 ? run.gpus : run.ranks_per_stage();
  return 1 + constants.number("gpu.speed_spread") * expected_largest_draw(among);
}

Duration wait_for_latest_rank(const Software& software, int ranks) {
  return software.call_jitter * expected_largest_draw(ranks);
}

}  // namespace gradwire
