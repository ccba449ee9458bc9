#include "workloads/training/failures.h"

#include <cmath>

namespace gradwire {

// Daly, "A higher order estimate of the optimum checkpoint interval for restart dumps" (2006).
double Failures::goodput(double interval) const {
  const double mean = mean_time_between;
  return interval / (mean * std::exp(restart / mean) * std::expm1((interval + checkpoint) / mean));
}

// With x the interval and c the checkpoint in units of the mean time, the slope is zero where (1 - x) e^(x + c) = 1.
double Failures::best_interval() const {
  double low = 0;
  double high = 1;
  for (int i = 0; i < 50; ++i) {
    const double x = (low + high) / 2;
    (std::log1p(-x) + x + checkpoint / mean_time_between > 0 ? low : high) = x;
  }
  return high * mean_time_between;
}

}  // namespace gradwire
