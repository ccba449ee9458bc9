#pragma once

#include <map>

#include "studies/measurements/evidence.h"
#include "studies/measurements/points.h"
#include "studies/measurements/prediction.h"

namespace gradwire {

// One run beside what a healthy cluster would have done.
struct Verdict {
  MeasuredRun run;
  Prediction expected;
  std::map<size_t, double> slowdowns;   // By size band: the median of measured time over expected.
  std::map<size_t, double> tolerances;  // By size band: the share by which it may be slower.
  double excess = 0;                    // The most that a band uses of its tolerance.
  bool is_slow = false;

  // Of the largest band that it has.
  double slowdown() const { return slowdowns.rbegin()->second; }
  bool has_large_sizes() const { return slowdowns.contains(kLargeBand); }
  bool has_wrong_values() const { return run.log.has_wrong_values; }
  bool has_failed() const { return !run.log.failure.empty(); }
  bool is_of_other_hardware() const;
};

// `tolerance` is the share by which large sizes may be slower than expected. Without one, the prediction's own
// intervals decide.
Verdict judge(const MeasuredRun& run, std::optional<double> tolerance);

// Why the verdict may be wrong.
Warnings caveats_of(const Verdict& verdict);

}  // namespace gradwire
