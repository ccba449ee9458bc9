#include "validate/score.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "scenario/embedded.h"
#include "scenario/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kNodesAtScale = 8;
// Percentage points by which an error may move before the stored left-out errors count as another model's.
constexpr double kStaleDrift = 0.3;

using MetricErrors = std::map<std::string, double>;

const Names& metric_names() {
  static const Names kNames{"small",  "medium",    "large",      "at_scale",      "step",
                            "memory", "false_oom", "missed_oom", "outside_range", "range_width"};
  return kNames;
}

MetricErrors collective_errors(const Case& measured, const Prediction& predicted) {
  std::map<std::string, std::vector<double>> bands;
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    bands[kSizeBands.at(band_of(measured.sizes[i])).name].push_back(
        predicted.failure.empty() ? std::abs(predicted.times[i] / measured.times[i] - 1) : 1);
  }
  MetricErrors errors;
  for (const auto& [band, inside] : bands) errors[band] = median_of(inside);
  if (errors.contains("large") && predicted.nodes >= kNodesAtScale) errors["at_scale"] = errors["large"];
  return errors;
}

MetricErrors training_errors(const Case& measured, const Prediction& predicted) {
  const bool failed = !predicted.failure.empty();
  MetricErrors errors;
  if (measured.fits) errors[*measured.fits ? "false_oom" : "missed_oom"] = failed || predicted.fits != *measured.fits;
  if (!measured.times.empty()) errors["step"] = failed ? 1 : std::abs(predicted.times[0] / measured.times[0] - 1);
  if (!measured.times.empty() && predicted.step_range) {
    const auto [low, high] = *predicted.step_range;
    errors["outside_range"] = measured.times[0] < low || measured.times[0] > high;
    errors["range_width"] = (high - low) / predicted.times[0];
  }
  if (measured.peak_memory_bytes && !failed)
    errors["memory"] = std::abs(predicted.peak_memory_bytes / *measured.peak_memory_bytes - 1);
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

Json in_percent(const MetricErrors& errors) {
  Json percents = Json::object();
  for (const std::string& metric : metric_names()) {
    if (errors.contains(metric)) percents[metric] = std::round(1e4 * errors.at(metric)) / 100;
  }
  return percents;
}

double badness(const MetricErrors& errors) {
  if (errors.contains("step")) return errors.at("step");
  double most = 0;
  for (const auto& entry : errors) most = std::max(most, entry.second);
  return most;
}

struct ErrorLimit {
  std::string kind;  // Empty for any.
  std::string metric;
  double percent;
};

std::vector<ErrorLimit> read_limits(Fields& fields) {
  std::vector<ErrorLimit> limits;
  for (const std::string& key : fields.keys()) {
    const size_t dot = key.find('.');
    const ErrorLimit limit{dot == std::string::npos ? "" : key.substr(0, dot), key.substr(dot + 1),
                           fields.number(key, {0, 1e6})};
    if (std::ranges::count(metric_names(), limit.metric) == 0)
      fields.fail(key, "unknown metric; " + suggestion(limit.metric, metric_names()));
    if (!limit.kind.empty() && std::ranges::count(case_kinds(), limit.kind) == 0)
      fields.fail(key, "unknown kind; " + suggestion(limit.kind, case_kinds()));
    limits.push_back(limit);
  }
  return limits;
}

// A limit that nothing was measured for is broken too: otherwise a gate could pass by testing nothing.
Json broken_limits(const std::vector<ErrorLimit>& limits, const Json& kinds) {
  Json broken = Json::array();
  for (const ErrorLimit& limit : limits) {
    bool was_checked = false;
    for (const auto& [kind, scores] : kinds.items()) {
      if ((!limit.kind.empty() && limit.kind != kind) || !scores["overall"].contains(limit.metric)) continue;
      was_checked = true;
      const double error = scores["overall"][limit.metric];
      if (error > limit.percent)
        broken.push_back(fmt::format("{}.{} is {}%, above {}%", kind, limit.metric, error, limit.percent));
    }
    if (!was_checked) broken.push_back(fmt::format("no chosen case measures {}", limit.metric));
  }
  return broken;
}

Json timed_points(const std::vector<Case>& cases, const std::vector<Prediction>& predictions) {
  Json points = Json::array();
  for (size_t i = 0; i < cases.size(); ++i) {
    for (size_t at = 0; predictions[i].failure.empty() && at < cases[i].times.size(); ++at) {
      points.push_back(
          {{"id", cases[i].id}, {"measured_s", cases[i].times[at]}, {"predicted_s", predictions[i].times[at]}});
      if (!cases[i].is_training()) points.back()["bytes"] = cases[i].sizes[at];
    }
  }
  return points;
}

void add_left_out(const std::string& kind, Json& scores, Json& warnings) {
  const Json stored = parse_json(built_in_text(kLeftOutPath), std::string(kLeftOutPath));
  if (!stored.contains(kind)) return;
  scores["left_out"] = stored[kind]["left_out"];
  for (const auto& [metric, error] : stored[kind]["fitted"].items()) {
    if (std::abs(scores["overall"].value(metric, 0.0) - error.get<double>()) <= kStaleDrift) continue;
    warnings.push_back(fmt::format(
        "the left-out errors of {0} are those of an earlier model; `gradwire validate --refit --kind {0}` renews them",
        kind));
    return;
  }
}

}  // namespace

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at(values.size() / 2) + values.at((values.size() - 1) / 2)) / 2;
}

std::string_view built_in_text(std::string_view path) {
  const auto file = std::ranges::find(embedded_files(), path, &EmbeddedFile::path);
  return file == embedded_files().end() ? "{}" : file->text;
}

std::vector<std::vector<Case>> by_kind(const std::vector<Case>& cases) {
  std::vector<std::vector<Case>> groups;
  for (const std::string& kind : case_kinds()) {
    std::vector<Case> group;
    std::ranges::copy_if(cases, std::back_inserter(group), [&](const Case& one) { return one.kind == kind; });
    if (!group.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

Json score_cases(const std::vector<Case>& cases, const std::vector<Prediction>& predictions, size_t worst) {
  std::map<std::string, std::vector<MetricErrors>> by_source;
  std::vector<std::pair<size_t, MetricErrors>> ran;
  Json failures = Json::array();
  for (size_t i = 0; i < cases.size(); ++i) {
    const MetricErrors errors =
        (cases[i].is_training() ? training_errors : collective_errors)(cases[i], predictions[i]);
    by_source[cases[i].source].push_back(errors);
    if (predictions[i].failure.empty()) {
      ran.emplace_back(i, errors);
    } else {
      failures.push_back({{"id", cases[i].id}, {"error", predictions[i].failure}});
    }
  }

  Json sources = Json::object();
  std::vector<MetricErrors> averages;
  for (const auto& [source, rows] : by_source)
    sources[source] = {{"cases", rows.size()}, {"errors", in_percent(averages.emplace_back(average_errors(rows)))}};

  std::ranges::stable_sort(ran, std::greater(), [](const auto& row) { return badness(row.second); });
  Json listed = Json::array();
  for (const auto& [i, errors] : std::span(ran).first(std::min(worst, ran.size())))
    listed.push_back({{"id", cases[i].id}, {"errors", in_percent(errors)}});
  return {{"cases", cases.size()},
          {"overall", in_percent(average_errors(averages))},
          {"sources", std::move(sources)},
          {"worst", std::move(listed)},
          {"failures", std::move(failures)}};
}

Json validate(const Json& request, const Workers& workers) {
  Fields fields(request, "");
  const CaseFilter filter = read_case_filter(fields);
  const size_t worst = fields.integer("worst", {0, 1e9}, 5);
  const std::vector<ErrorLimit> limits = read_limits(fields.object("max"));
  const bool lists_points = fields.boolean("points", false);
  fields.finish();

  Json kinds = Json::object();
  Json warnings = Json::array();
  bool all_ran = true;
  for (const std::vector<Case>& cases : by_kind(load_cases(filter))) {
    const std::vector<Prediction> predictions = predict_all(cases, {}, workers);
    Json& scores = kinds[cases.front().kind] = score_cases(cases, predictions, worst);
    if (lists_points) scores["points"] = timed_points(cases, predictions);
    all_ran = all_ran && scores["failures"].empty();
    if (filter.file.empty() && filter.match.empty() && filter.grade == "core")
      add_left_out(cases.front().kind, scores, warnings);
  }
  const Json broken = broken_limits(limits, kinds);
  return {{"grade", filter.grade},
          {"kinds", std::move(kinds)},
          {"broken_limits", broken},
          {"passed", all_ran && broken.empty()},
          {"warnings", std::move(warnings)}};
}

}  // namespace gradwire
