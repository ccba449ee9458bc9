#include "validate/score.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "sim/error.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

constexpr int kNodesAtScale = 8;

// As shares.
using MetricErrors = std::map<Metric, double>;

MetricErrors collective_errors(const Case& measured, const Prediction& predicted) {
  std::map<Metric, std::vector<double>> bands;
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    bands[static_cast<Metric>(band_of(measured.sizes[i]))].push_back(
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
  if (!measured.times.empty() && predicted.step_range) {
    const auto [low, high] = *predicted.step_range;
    errors[Metric::kOutsideRange] = measured.times[0] < low || measured.times[0] > high;
    errors[Metric::kRangeWidth] = (high - low) / predicted.times[0];
  }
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

double badness(const MetricErrors& errors) {
  if (errors.contains(Metric::kStep)) return errors.at(Metric::kStep);
  double most = 0;
  for (const auto& entry : errors) most = std::max(most, entry.second);
  return most;
}

}  // namespace

Scores score_cases(const std::vector<Case>& cases, const std::vector<Prediction>& predictions, size_t worst) {
  precondition(predictions.size() == cases.size(), "each case has a prediction");
  std::map<std::string, std::vector<MetricErrors>> by_source;
  std::vector<std::pair<size_t, MetricErrors>> ran;
  Scores scores{.cases = cases.size()};
  for (size_t i = 0; i < cases.size(); ++i) {
    const MetricErrors errors =
        (cases[i].is_training() ? training_errors : collective_errors)(cases[i], predictions[i]);
    by_source[cases[i].source].push_back(errors);
    if (const auto& failure = predictions[i].failure) {
      scores.failures.push_back({cases[i].id, *failure});
    } else {
      ran.emplace_back(i, errors);
    }
  }

  std::vector<MetricErrors> averages;
  for (const auto& [source, rows] : by_source)
    scores.sources[source] = {rows.size(), in_percent(averages.emplace_back(average_errors(rows)))};
  scores.overall = in_percent(average_errors(averages));

  std::ranges::stable_sort(ran, std::greater(), [](const auto& row) { return badness(row.second); });
  for (const auto& [i, errors] : std::span(ran).first(std::min(worst, ran.size())))
    scores.worst.push_back({cases[i].id, in_percent(errors)});
  return scores;
}

}  // namespace gradwire
