#include "validate/validate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

// Percentage points by which an error may move before the stored left-out errors count as another model's.
constexpr double kStaleDrift = 0.3;

template <class Enum>
Enum part_of_limit(const Fields& limits, const std::string& key, const std::string& part, const char* what) {
  const Names names = names_of(Enum());
  const auto found = std::ranges::find(names, part);
  if (found == names.end()) limits.fail(key, fmt::format("unknown {}; {}", what, suggestion(part, names)));
  return static_cast<Enum>(found - names.begin());
}

std::vector<ErrorLimit> read_limits(Fields& fields) {
  std::vector<ErrorLimit> limits;
  for (const std::string& key : fields.keys()) {
    const size_t dot = key.find('.');
    ErrorLimit limit{.percent = fields.number(key, {0, 1e6})};
    limit.metric = part_of_limit<Metric>(fields, key, key.substr(dot + 1), "metric");
    if (dot != std::string::npos && dot > 0)
      limit.kind = part_of_limit<CaseKind>(fields, key, key.substr(0, dot), "kind");
    limits.push_back(limit);
  }
  return limits;
}

void check_limit(const ErrorLimit& limit, Validation& validation) {
  bool was_checked = false;
  for (const auto& [kind, scores, points] : validation.kinds) {
    if (limit.kind.value_or(kind) != kind || !scores.overall.contains(limit.metric)) continue;
    was_checked = true;
    const double error = scores.overall.at(limit.metric);
    if (error > limit.percent) validation.broken_limits.push_back({limit, kind, error});
  }
  if (!was_checked) validation.broken_limits.push_back({limit});
}

std::vector<Validation::Point> timed_points(const std::vector<Case>& cases,
                                            const std::vector<Prediction>& predictions) {
  std::vector<Validation::Point> points;
  for (size_t i = 0; i < cases.size(); ++i) {
    for (size_t at = 0; !predictions[i].failure && at < cases[i].times.size(); ++at) {
      points.push_back({cases[i].id, cases[i].times[at], predictions[i].times[at]});
      if (cases[i].is_collective()) points.back().bytes = cases[i].sizes[at];
    }
  }
  return points;
}

void add_left_out(CaseKind kind, Scores& scores, Warnings& warnings) {
  const Json file = parse_json(built_in_text(kLeftOutPath), std::string(kLeftOutPath));
  if (!file.contains(spelling(kind))) return;
  const StoredErrors stored = read_stored_errors(file[spelling(kind)]);
  scores.left_out = stored.left_out;
  for (const auto& [metric, error] : stored.fitted) {
    const double now = scores.overall.contains(metric) ? scores.overall.at(metric) : 0;
    if (std::abs(now - error) <= kStaleDrift) continue;
    warnings.push_back(
        {Warning::Code::kUnvalidated, fmt::format("the left-out errors of {0} are those of an earlier model; `gradwire "
                                                  "validate --refit` renews them",
                                                  spelling(kind))});
    return;
  }
}

}  // namespace

ValidationRequest read_validation_request(const Json& written) {
  Fields fields(written, "");
  ValidationRequest request{.selection = read_case_selection(fields)};
  request.worst = fields.integer("worst", {0, 1e9}, request.worst);
  request.limits = read_limits(fields.object("max"));
  request.lists_points = fields.boolean("points", false);
  fields.finish();
  return request;
}

bool Validation::passed() const {
  return broken_limits.empty() &&
         std::ranges::all_of(kinds, [](const Kind& one) { return one.scores.failures.empty(); });
}

Validation validate(const ValidationRequest& request, const Workers& workers) {
  Validation validation{.grade = request.selection.filter.grade};
  for (const std::vector<Case>& cases : by_kind(selected_cases(request.selection))) {
    const std::vector<Prediction> predictions = predict_all(cases, workers);
    Validation::Kind scored{cases.front().kind, score_cases(cases, predictions, request.worst)};
    if (request.lists_points) scored.points = timed_points(cases, predictions);
    if (request.selection.is_whole()) add_left_out(scored.kind, scored.scores, validation.warnings);
    validation.kinds.push_back(std::move(scored));
  }
  for (const ErrorLimit& limit : request.limits) check_limit(limit, validation);
  return validation;
}

}  // namespace gradwire
