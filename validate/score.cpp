#include "validate/score.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "sim/error.h"
#include "studies/measurements/points.h"
#include "validate/pairs.h"

namespace gradwire {
namespace {

constexpr int kNodesAtScale = 8;

// As shares.
using MetricErrors = std::map<Metric, double>;

// Over the steps and the large sizes.
void add_interval_errors(const Case& measured, const Prediction& predicted, MetricErrors& errors) {
  double outside = 0;
  double width = 0;
  int count = 0;
  for (size_t i = 0; i < std::min(measured.times.size(), predicted.ranges.size()); ++i) {
    if (measured.is_collective() && band_of(measured.sizes[i]) != kLargeBand) continue;
    const auto [low, high] = predicted.ranges[i];
    outside += measured.times[i] < low || measured.times[i] > high ? 1 : 0;
    width += (high - low) / predicted.times[i];
    ++count;
  }
  if (count == 0) return;
  errors[Metric::kOutsideRange] = outside / count;
  errors[Metric::kRangeWidth] = width / count;
}

MetricErrors median_errors(const Case& measured, const Prediction& predicted) {
  std::map<Metric, std::vector<double>> bands;
  for (size_t i = 0; i < measured.times.size(); ++i) {
    bands[measured.is_collective() ? static_cast<Metric>(band_of(measured.sizes[i])) : Metric::kKernel].push_back(
        predicted.failure ? 1 : std::abs(predicted.times[i] / measured.times[i] - 1));
  }
  MetricErrors errors;
  for (const auto& [band, inside] : bands) errors[band] = median_of(inside);
  if (errors.contains(Metric::kLarge) && predicted.nodes >= kNodesAtScale)
    errors[Metric::kAtScale] = errors[Metric::kLarge];
  return errors;
}

MetricErrors training_errors(const Case& measured, const Prediction& predicted) {
  const bool failed = predicted.failure.has_value();
  MetricErrors errors;
  if (measured.fits)
    errors[*measured.fits ? Metric::kFalseOom : Metric::kMissedOom] = failed || predicted.fits != *measured.fits;
  if (!measured.times.empty())
    errors[Metric::kStep] = failed ? 1 : std::abs(predicted.times[0] / measured.times[0] - 1);
  if (measured.peak_memory_bytes && !failed)
    errors[Metric::kMemory] = std::abs(predicted.peak_memory_bytes / *measured.peak_memory_bytes - 1);
  return errors;
}

MetricErrors average_errors(const std::vector<MetricErrors>& rows) {
  MetricErrors sums;
  MetricErrors counts;
  for (const MetricErrors& row : rows) {
    for (const auto& [metric, error] : row) {
      sums[metric] += error;
      ++counts[metric];
    }
  }
  for (auto& [metric, sum] : sums) sum /= counts[metric];
  return sums;
}

PercentErrors in_percent(MetricErrors errors) {
  for (auto& entry : errors) entry.second = rounded_percent(entry.second);
  return errors;
}

using ErrorsBySource = std::map<std::string, std::vector<MetricErrors>>;

Scores::Group group_of(const ErrorsBySource& by_source) {
  Scores::Group group{.sources = by_source.size()};
  std::vector<MetricErrors> averages;
  for (const auto& [source, rows] : by_source) {
    group.cases += rows.size();
    averages.push_back(average_errors(rows));
  }
  group.errors = in_percent(average_errors(averages));
  return group;
}

double badness(const MetricErrors& errors) {
  if (errors.contains(Metric::kStep)) return errors.at(Metric::kStep);
  double most = 0;
  for (const auto& [metric, error] : errors) {
    if (metric < Metric::kOutsideRange) most = std::max(most, error);
  }
  return most;
}

}  // namespace

Scores score_cases(const std::vector<Case>& cases, const std::vector<Prediction>& predictions, size_t worst) {
  precondition(predictions.size() == cases.size(), "each case has a prediction");
  ErrorsBySource by_source;
  std::map<Regime, ErrorsBySource> by_regime;
  std::vector<std::pair<size_t, MetricErrors>> ran;
  Scores scores{.cases = cases.size()};
  for (size_t i = 0; i < cases.size(); ++i) {
    MetricErrors errors = (cases[i].is_training() ? training_errors : median_errors)(cases[i], predictions[i]);
    add_interval_errors(cases[i], predictions[i], errors);
    if (predictions[i].regime) by_regime[*predictions[i].regime][cases[i].source].push_back(errors);
    by_source[cases[i].source].push_back(errors);
    if (const auto& failure = predictions[i].failure) {
      scores.failures.push_back({cases[i].id, *failure});
    } else {
      ran.emplace_back(i, errors);
    }
  }

  for (const auto& [source, rows] : by_source) scores.sources[source].cases = rows.size();
  for (const auto& [first, second] : pairs_of(cases)) {
    if (predictions[first].failure || predictions[second].failure) continue;
    const double measured = cases[first].times[0] / cases[second].times[0];
    const double predicted = predictions[first].times[0] / predictions[second].times[0];
    by_source[cases[first].source].push_back({{Metric::kPair, std::abs(predicted / measured - 1)}});
  }
  for (const auto& [source, rows] : by_source) scores.sources[source].errors = in_percent(average_errors(rows));
  scores.overall = group_of(by_source).errors;
  for (const auto& [regime, rows] : by_regime) scores.regimes[regime] = group_of(rows);

  std::ranges::stable_sort(ran, std::greater(), [](const auto& row) { return badness(row.second); });
  for (const auto& [i, errors] : std::span(ran).first(std::min(worst, ran.size())))
    scores.worst.push_back({cases[i].id, in_percent(errors)});
  return scores;
}

}  // namespace gradwire
