#include "workloads/training/failures.h"

#include <boost/math/tools/toms748_solve.hpp>
#include <cmath>
#include <cstdint>
#include <numeric>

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
  const double c = checkpoint / mean_time_between;
  // As 1 - e^-(x + c) - x, which is finite at both ends and keeps its digits where x is small.
  const auto slope = [c](double x) { return -std::expm1(-(x + c)) - x; };
  std::uintmax_t most_iterations = 200;
  const auto [low, high] =
      boost::math::tools::toms748_solve(slope, 0.0, 1.0, boost::math::tools::eps_tolerance<double>(), most_iterations);
  return std::midpoint(low, high) * mean_time_between;
}

}  // namespace gradwire
