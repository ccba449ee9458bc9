#include "studies/diagnosis/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "sim/error.h"

namespace gradwire {
namespace {

// Healthy machines of one kind differ far more at small sizes, so each band gets this many tolerances.
constexpr std::array kTolerancesByBand{12.0, 6.0, 1.0};
// Large sizes are slow beyond the top of their interval. Smaller ones get twice that distance in logarithms, as their
// errors have a long slow tail.
constexpr std::array kIntervalsByBand{2.0, 2.0, 1.0};
// However well a regime is predicted, healthy machines differ by a few percent.
constexpr double kLeastTolerance = 0.1;
constexpr double kSuspiciouslyFast = 0.7;
// No error of the model explains this, so the log is of other hardware.
constexpr double kImpossiblyFast = 0.5;
// A median hides a size that is this many tolerances slow.
constexpr double kCliff = 5;

double tolerance_at(size_t band, double interval_top, std::optional<double> given) {
  if (given) return *given * kTolerancesByBand.at(band);
  return std::max(std::pow(interval_top, kIntervalsByBand.at(band)) - 1, kLeastTolerance * kTolerancesByBand.at(band));
}

}  // namespace

bool Verdict::is_of_other_hardware() const { return has_large_sizes() && slowdown() < kImpossiblyFast; }

Verdict judge(const MeasuredRun& run, std::optional<double> tolerance) {
  const Case& measured = run.measured;
  precondition(measured.is_collective(), "a run that is judged has sizes");
  Verdict verdict{.run = run};
  try {
    verdict.expected = predict(measured);
  } catch (const InputError& error) {
    throw error.within(measured.id);
  }
  std::map<size_t, std::vector<double>> ratios;
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    const size_t band = band_of(measured.sizes[i]);
    const double expected = verdict.expected.times[i];
    ratios[band].push_back(measured.times[i] / expected);
    verdict.tolerances[band] = tolerance_at(band, verdict.expected.ranges[i].high / expected, tolerance);
  }
  for (const auto& [band, inside] : ratios) {
    verdict.slowdowns[band] = median_of(inside);
    verdict.excess = std::max(verdict.excess, (verdict.slowdowns[band] - 1) / verdict.tolerances[band]);
  }
  verdict.is_slow = verdict.excess > 1;
  return verdict;
}

Warnings caveats_of(const Verdict& verdict) {
  const MeasuredRun& run = verdict.run;
  const bool uses_sockets = verdict.expected.regime == Regime::kTcp;
  Warnings warnings;
  const auto warn = [&](const std::string& text) {
    warnings.push_back(Warning{Warning::Code::kFinding, text}.about(run.measured.id));
  };
  if (!verdict.has_large_sizes()) {
    warn("it has no size of 64 MiB or more, so most faults would not show");
  } else if (verdict.slowdown() < kSuspiciouslyFast) {
    warn(fmt::format("it is {:.1f} times as fast as expected, so the cluster's description or the model is wrong{}",
                     1 / verdict.slowdown(),
                     uses_sockets ? "; check cluster.socket.nic, which sets NCCL's threads on AWS and Google" : ""));
  }
  if (verdict.is_slow) return warnings;
  if (run.log.lacks_ending && !verdict.has_failed())
    warn("it stops before nccl-tests' closing lines, so the run may not have finished");
  for (size_t i = run.measured.sizes.size(); i-- > 0;) {
    const double slowdown = run.measured.times[i] / verdict.expected.times[i];
    if (slowdown <= 1 + kCliff * verdict.tolerances.at(band_of(run.measured.sizes[i]))) continue;
    warn(fmt::format("it passes as a whole, but {} takes {:.1f} times as long as expected; run it again",
                     to_string(Bytes(checked_round(run.measured.sizes[i]))), slowdown));
    break;
  }
  return warnings;
}

}  // namespace gradwire
