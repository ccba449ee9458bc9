#include "validate/intervals.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "sim/error.h"

namespace gradwire {
namespace {

// A regime with fewer sources than this is given no narrower an interval than all regimes together.
constexpr size_t kFewestSourcesAlone = 3;

std::map<std::string, double> weights_by_source(const std::vector<SourcedRatio>& ratios) {
  std::map<std::string, double> weights;
  for (const SourcedRatio& one : ratios) weights[one.source] += one.weight;
  return weights;
}

// Of one error band, or of steps. Each case counts once. A step's ratio is taken as if its uncertainty were 1.
void add_ratios(const Case& measured, const Prediction& predicted, size_t band, std::vector<SourcedRatio>& ratios) {
  std::vector<double> inside;
  for (size_t i = 0; i < measured.times.size(); ++i) {
    if (measured.is_training() || predicted.error_bands[i] == band)
      inside.push_back(std::pow(measured.times[i] / predicted.times[i], 1 / predicted.profile.uncertainty));
  }
  for (const double ratio : inside) ratios.push_back({measured.source, ratio, 1.0 / inside.size()});
}

// Once their uncertainty is taken out, kinds of step differ little, and each has too few sources to show its own tails.
// So every source counts for every kind, and again with its runs of that kind.
std::vector<SourcedRatio> with_all_sources(std::vector<SourcedRatio> own, const std::vector<SourcedRatio>& all) {
  for (SourcedRatio& one : own) one.source += " again";
  own.insert(own.end(), all.begin(), all.end());
  return own;
}

void renew_band(const std::vector<Case>& cases, const std::vector<Prediction>& left_out, size_t band,
                ValidatedErrors& errors) {
  std::map<Regime, std::vector<SourcedRatio>> by_regime;
  std::vector<SourcedRatio> all;
  for (size_t i = 0; i < cases.size(); ++i) {
    // Paced loopback sockets are far more predictable than any cluster's.
    if (!left_out[i].regime || cases[i].kind == CaseKind::kSockets) continue;
    add_ratios(cases[i], left_out[i], band, by_regime[*left_out[i].regime]);
    add_ratios(cases[i], left_out[i], band, all);
  }
  const Range pooled = interval_of(all);
  for (auto& [regime, bands] : errors.factors) {
    if ((regime >= Regime::kDense) != cases.front().is_training()) continue;
    std::vector<SourcedRatio>& own = by_regime[regime];
    if (cases.front().is_training()) own = with_all_sources(own, all);
    Range factors = own.empty() ? pooled : interval_of(own);
    if (weights_by_source(own).size() < kFewestSourcesAlone)
      factors = {std::min(factors.low, pooled.low), std::max(factors.high, pooled.high)};
    bands.at(band) = {std::floor(factors.low * 1000) / 1000, std::ceil(factors.high * 1000) / 1000};
  }
}

void renew_measured_steps(const std::vector<Case>& cases, const std::vector<Prediction>& left_out,
                          ValidatedErrors& errors) {
  errors.steps.clear();
  errors.timed_features.clear();
  errors.most_timed_gpus = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    const Prediction& predicted = left_out[i];
    if (cases[i].times.empty() || predicted.failure) continue;
    errors.steps.push_back(
        {cases[i].id, cases[i].source, predicted.profile, predicted.times[0] / cases[i].times[0] - 1});
    errors.timed_features.insert(predicted.features.begin(), predicted.features.end());
    errors.most_timed_gpus = std::max(errors.most_timed_gpus, predicted.profile.gpus);
  }
}

}  // namespace

Range interval_of(const std::vector<SourcedRatio>& ratios) {
  if (ratios.empty()) throw SimulationError("no timed case ran, so there is no interval");
  const std::map<std::string, double> totals = weights_by_source(ratios);
  const double sources = totals.size();
  const double share = std::min(0.95, 0.8 * (sources + 1) / sources);
  std::vector<std::pair<double, double>> weighted;
  weighted.reserve(ratios.size());
  for (const SourcedRatio& one : ratios) weighted.emplace_back(one.ratio, one.weight / totals.at(one.source) / sources);
  std::ranges::sort(weighted);
  // Real runs go wrong on the slow side, so the two tails need not be equal.
  Range narrowest{0, kUnlimited};
  double held = 0;
  auto first = weighted.begin();
  for (const auto& [ratio, weight] : weighted) {
    held += weight;
    while (held > share - 1e-9) {
      const Range run{std::min(1.0, first->first), std::max(1.0, ratio)};
      if (run.high - run.low < narrowest.high - narrowest.low) narrowest = run;
      held -= (first++)->second;
    }
  }
  return narrowest;
}

void renew_intervals(const std::vector<Case>& cases, const std::vector<Prediction>& left_out, ValidatedErrors& errors) {
  if (cases.front().is_training()) {
    renew_band(cases, left_out, 0, errors);
    renew_measured_steps(cases, left_out, errors);
  } else if (cases.front().is_collective()) {
    for (size_t band = 0; band <= kLinkBoundBand; ++band) renew_band(cases, left_out, band, errors);
  }
}

}  // namespace gradwire
