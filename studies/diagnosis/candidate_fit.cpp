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
// A few milliseconds. Closed forms are furthest off for a few slices of a deep tree, and those are then still played.
constexpr double kMostScreenedSlices = 8'000;

struct Residual {
  double value;  // log(measured / predicted).
  double weight;
};

std::vector<Residual> residuals_with(const std::vector<ObservedRun>& runs, const Degradation& change) {
  std::vector<Residual> residuals;
  for (const auto& [one, scenario, memo] : runs) {
    const Prediction prediction = predict(degraded(scenario, change), memo);
    for (size_t i = 0; i < one.times.size(); ++i)
      residuals.push_back(
          {std::log(one.times[i] / prediction.times[i]), 1 / kSizeBands.at(band_of(one.sizes[i])).noise});
  }
  return residuals;
}

double mean_residual(const std::vector<ObservedRun>& runs, const Degradation& change) {
  const std::vector<Residual> residuals = residuals_with(runs, change);
  double mean = 0;
  for (const Residual& residual : residuals) mean += residual.value / static_cast<double>(residuals.size());
  return mean;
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
// `bias` is added to every gap.
SeverityMatch match_severity(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs, double bias = 0) {
  const auto at = [&](double severity) {
    return SeverityMatch{severity, mean_residual(runs, candidate.degradation(severity)) + bias};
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
  ObservedRun part{with_points(measured, indexes), run.scenario.editable(), run.memo};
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

std::vector<ObservedRun> fastest_sizes_of(const std::vector<ObservedRun>& runs) {
  std::vector<ObservedRun> fastest;
  std::ranges::transform(runs, std::back_inserter(fastest), fastest_sizes);
  return fastest;
}

std::vector<ObservedRun> reconfigured_for(const FaultCandidate& candidate, std::vector<ObservedRun> runs) {
  if (candidate.reconfiguration == Reconfiguration()) return runs;
  for (ObservedRun& run : runs) run.scenario = reconfigured(run.measured, candidate.reconfiguration);
  return runs;
}

std::vector<ObservedRun> for_screening(std::vector<ObservedRun> runs) {
  for (ObservedRun& run : runs) run.scenario.network.shortcuts.most_slices = kMostScreenedSlices;
  return runs;
}

// The runs have the candidate's reconfiguration already.
CandidateFit fit_at(double severity, const FaultCandidate& candidate, const std::vector<ObservedRun>& runs) {
  CandidateFit fit{.cause = candidate.cause,
                   .change = {candidate.reconfiguration, candidate.degradation(severity)},
                   .description = candidate.description(severity),
                   .severity = severity};
  const std::vector<Residual> residuals = residuals_with(runs, fit.change.degradation);
  fit.misfit = misfit_of(residuals, 0, 1);
  fit.cost = likelihood_cost(residuals) + occam_penalty(candidate.severity, severity);
  // A port that keeps one of its four lanes has a quarter left; one that is much worse usually goes down instead.
  if (candidate.is_rare || (candidate.cause == Cause::kSlowLink && severity < 0.2)) fit.cost += kHintCost;
  return fit;
}

}  // namespace

std::optional<CandidateFit> fit_candidate(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs,
                                          bool is_proven, bool screens) {
  precondition(!runs.empty(), "there is a run to fit a fault to");
  try {
    std::vector<ObservedRun> changed = reconfigured_for(candidate, runs);
    if (screens) changed = for_screening(std::move(changed));
    const auto [severity, gap] = match_severity(candidate, fastest_sizes_of(changed));
    if (std::abs(gap) > kHopelessGap && !is_proven) return std::nullopt;
    CandidateFit fit = fit_at(severity, candidate, changed);
    fit.is_estimate = screens;
    return fit;
  } catch (const InputError&) {
    return std::nullopt;  // This cluster cannot have that fault.
  }
}

CandidateFit confirmed(const CandidateFit& estimate, const FaultCandidate& candidate,
                       const std::vector<ObservedRun>& runs) {
  const std::vector<ObservedRun> changed = reconfigured_for(candidate, runs);
  if (candidate.severity.low == candidate.severity.high) return fit_at(estimate.severity, candidate, changed);
  const std::vector<ObservedRun> fastest = fastest_sizes_of(changed);
  const std::vector<ObservedRun> screened = for_screening(fastest);
  const Degradation& fault = estimate.change.degradation;
  const double bias = mean_residual(fastest, fault) - mean_residual(screened, fault);
  return fit_at(match_severity(candidate, screened, bias).severity, candidate, changed);
}

double misfit_without_fault(const std::vector<ObservedRun>& runs) { return misfit_of(residuals_with(runs, {}), 0, 1); }

}  // namespace gradwire
