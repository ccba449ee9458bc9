#include "workloads/training/failures.h"

#include <cmath>

#include "sim/error.h"

namespace gradwire {

// Failures come at random with mean time M, so a run between two of them lasts beyond t with probability e^(-t/M). It
// keeps its n-th interval T if it outlasts the restart R and n intervals with their checkpoints C. On average it keeps
//   sum over n >= 1 of e^(-(R + n (T + C))/M)  =  1 / (e^(R/M) (e^((T + C)/M) - 1))
// intervals, in a time M. This is the model of Daly, "A higher order estimate of the optimum checkpoint interval for
// restart dumps" (2006).
double Failures::goodput(double interval) const {
  precondition(mean_time_between > 0 && interval > 0, "failures and checkpoints are some time apart");
  const double mean = mean_time_between;
  return interval / (mean * std::exp(restart / mean) * std::expm1((interval + checkpoint) / mean));
}

// With x = T/M and c = C/M, goodput is proportional to x / (e^(x + c) - 1). Its slope is zero where
// e^(x + c) - 1 = x e^(x + c), that is (1 - x) e^(x + c) = 1, which has one root between 0 and 1.
double Failures::best_interval() const {
  precondition(mean_time_between > 0 && checkpoint > 0, "failures are some time apart, and a checkpoint takes time");
  double low = 0;
  double high = 1;
  for (int i = 0; i < 50; ++i) {
    const double x = (low + high) / 2;
    (std::log1p(-x) + x + checkpoint / mean_time_between > 0 ? low : high) = x;
  }
  return high * mean_time_between;
}

}  // namespace gradwire
