#include "studies/diagnosis/candidate_fit.h"

#include <algorithm>
#include <cmath>

#include "sim/error.h"
#include "studies/diagnosis/clues.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

constexpr double kModelOffset = 0.06;        // How far the simulator may be from a whole healthy curve.
constexpr double kEffectiveSampleSize = 12;  // Of all the sizes together.
constexpr double kFinestMisfit = 0.001;
constexpr double kRunNoise = 0.005;  // A run repeats no better than this, so a closer fit says no more.
constexpr double kTooFast = 2;  // Nothing outruns its link, so a point that is faster than a candidate counts double.
constexpr double kHopelessGap = 0.5;  // In the logarithm of the peak bandwidth.

struct Residual {
  double value;  // log(measured / predicted).
  double weight;
};

std::vector<Residual> residuals_with(const std::vector<ObservedRun>& runs, const Degradation& change) {
  std::vector<Residual> residuals;
  for (const auto& [one, scenario] : runs) {
    const Prediction prediction = predict(degraded(scenario, change));
    for (size_t i = 0; i < one.times.size(); ++i)
      residuals.push_back(
          {std::log(one.times[i] / prediction.times[i]), 1 / kSizeBands.at(band_of(one.sizes[i])).noise});
  }
  return residuals;
}

double misfit_of(const std::vector<Residual>& residuals, double offset, double too_fast) {
  double sum = 0;
  double weights = 0;
  for (const auto& [value, weight] : residuals) {
    sum += weight * (value < offset ? too_fast : 1) * std::abs(value - offset);
    weights += weight;
  }
  return sum / weights;
}

// Laplace errors of unknown size, about an offset that is itself normal.
double likelihood_cost(const std::vector<Residual>& residuals) {
  double least = INFINITY;
  constexpr int kSteps = static_cast<int>(3 * kModelOffset / kFinestMisfit);
  for (int step = -kSteps; step <= kSteps; ++step) {
    const double offset = step * kFinestMisfit;
    const double deviations = offset / kModelOffset * (offset < 0 ? kTooFast : 1);
    least = std::min(least, kEffectiveSampleSize * std::log(misfit_of(residuals, offset, kTooFast) + kRunNoise) +
                                deviations * deviations / 2);
  }
  return least;
}

struct SeverityMatch {
  double severity;
  double gap;  // The mean residual there: above zero if the candidate is too fast.
};

// The severity at which some sizes take as long as measured, or the nearer end of its range. Time is close to a power
// of the severity, so false position (the Illinois method) on logarithms takes few steps.
SeverityMatch match_severity(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs) {
  const auto at = [&](double severity) {
    const std::vector<Residual> residuals = residuals_with(runs, candidate.degradation(severity));
    SeverityMatch match{severity, 0};
    for (const Residual& residual : residuals) match.gap += residual.value / static_cast<double>(residuals.size());
    return match;
  };
  SeverityMatch mild = at(candidate.severity.high);
  if (mild.gap <= 0 || candidate.severity.low == candidate.severity.high) return mild;
  SeverityMatch severe = at(candidate.severity.low);
  SeverityMatch latest = severe;
  for (int step = 0; step < 8 && severe.gap < 0 && std::abs(latest.gap) > 2 * kFinestMisfit; ++step) {
    const bool was_mild = latest.gap > 0;
    latest = at(severe.severity * std::pow(mild.severity / severe.severity, severe.gap / (severe.gap - mild.gap)));
    (latest.gap > 0 ? mild : severe) = latest;
    // Halving the end that stays put keeps a flat stretch from stalling the search.
    if (step > 0 && was_mild == (latest.gap > 0)) (was_mild ? severe : mild).gap /= 2;
  }
  return latest;
}

// The sizes that a severity is matched to: those of the highest bandwidth, which no limit may lie below.
ObservedRun fastest_sizes(const ObservedRun& run) {
  const Case& measured = run.measured;
  std::vector<size_t> indexes = spread_indexes(measured.sizes.size(), measured.sizes.size());
  std::ranges::sort(indexes, {}, [&](size_t i) { return measured.times[i] / measured.sizes[i]; });
  indexes.resize(std::min<size_t>(indexes.size(), 3));
  ObservedRun part{with_points(measured, indexes), run.scenario.editable()};
  std::vector<Bytes>& sizes = part.scenario.collective().sizes;
  sizes.clear();
  for (const size_t index : indexes) sizes.push_back(run.scenario.collective().sizes.at(index));
  return part;
}

// A cause with a free severity can match any rate, so a match says less for it. Every share is taken to be as likely
// as another, and every ratio's logarithm.
double occam_penalty(Range range, double severity) {
  const double span = range.high <= 1 ? (range.high - range.low) / severity : std::log(range.high / range.low);
  return std::log(std::max(1.0, span / (2.5 * kModelOffset)));
}

// The runs have the candidate's reconfiguration already.
std::optional<CandidateFit> fit_severity(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs,
                                         bool is_proven) {
  std::vector<ObservedRun> fastest;
  std::ranges::transform(runs, std::back_inserter(fastest), fastest_sizes);
  const auto [severity, gap] = match_severity(candidate, fastest);
  if (std::abs(gap) > kHopelessGap && !is_proven) return std::nullopt;
  CandidateFit fit{
      candidate.cause, {candidate.reconfiguration, candidate.degradation(severity)}, candidate.description(severity)};
  const std::vector<Residual> residuals = residuals_with(runs, fit.change.degradation);
  fit.misfit = misfit_of(residuals, 0, 1);
  fit.cost = likelihood_cost(residuals) + occam_penalty(candidate.severity, severity);
  // A port that keeps one of its four lanes has a quarter left; one that is much worse usually goes down instead.
  if (candidate.is_rare || (candidate.cause == Cause::kSlowLink && severity < 0.2)) fit.cost += kHintCost;
  return fit;
}

}  // namespace

std::optional<CandidateFit> fit_candidate(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs,
                                          bool is_proven) {
  precondition(!runs.empty(), "there is a run to fit a fault to");
  try {
    if (candidate.reconfiguration == Reconfiguration()) return fit_severity(candidate, runs, is_proven);
    std::vector<ObservedRun> changed;
    changed.reserve(runs.size());
    for (const ObservedRun& run : runs)
      changed.push_back({run.measured, reconfigured(run.measured, candidate.reconfiguration)});
    return fit_severity(candidate, changed, is_proven);
  } catch (const InputError&) {
    return std::nullopt;  // This cluster cannot have that fault.
  }
}

double misfit_without_fault(const std::vector<ObservedRun>& runs) { return misfit_of(residuals_with(runs, {}), 0, 1); }

}  // namespace gradwire
