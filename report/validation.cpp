#include "report/validation.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "io/result_writer.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

std::string errors_line(const PercentErrors& errors) {
  std::string line;
  for (const auto& [metric, error] : errors)
    line += fmt::format("{}{} {:.1f}%", line.empty() ? "" : ", ", spelling(metric), error);
  return line;
}

// Errors as shipped, each with its left-out one in brackets.
Row errors_row(Row row, const PercentErrors& columns, const PercentErrors& errors, const PercentErrors& left_out) {
  for (const auto& entry : columns) {
    const Metric metric = entry.first;
    row.push_back(errors.contains(metric) ? fmt::format("{:.1f}", errors.at(metric)) : "-");
    if (left_out.contains(metric)) row.back() += fmt::format(" ({:.1f})", left_out.at(metric));
  }
  return row;
}

std::string sources_table(const Scores& scores) {
  LeftOutErrors left_out = scores.left_out.value_or(LeftOutErrors());
  std::vector<Row> rows{{"source", "cases"}};
  for (const auto& entry : scores.overall) rows[0].push_back(spelling(entry.first));
  for (const auto& [name, source] : scores.sources)
    rows.push_back(
        errors_row({name, std::to_string(source.cases)}, scores.overall, source.errors, left_out.sources[name]));
  rows.push_back(
      errors_row({"mean of sources", std::to_string(scores.cases)}, scores.overall, scores.overall, left_out.overall));
  for (const auto& [regime, group] : scores.regimes) {
    if (scores.regimes.size() == 1) break;
    const std::string name =
        fmt::format("  {}, {} source{}", spelling(regime), group.sources, group.sources == 1 ? "" : "s");
    rows.push_back(
        errors_row({name, std::to_string(group.cases)}, scores.overall, group.errors, left_out.regimes[regime]));
  }
  return aligned(rows, "l" + std::string(rows[0].size() - 1, 'r'));
}

std::string scores_text(const Scores& scores) {
  std::string text;
  if (scores.left_out) {
    text += "Error with each source left out of the fit: " + errors_line(scores.left_out->overall) + "\n";
    text += "Error in percent, as shipped (and left out):\n";
  } else {
    text += "Error in percent:\n";
  }
  text += sources_table(scores);
  for (const auto& [id, errors] : scores.worst) text += fmt::format("worst: {}: {}\n", id, errors_line(errors));
  constexpr size_t kMostFailuresShown = 10;
  const std::vector<Scores::Failure>& failures = scores.failures;
  for (size_t i = 0; i < std::min(failures.size(), kMostFailuresShown); ++i)
    text += fmt::format("failed: {}: {}\n", failures[i].id, failures[i].error);
  if (!failures.empty()) text += fmt::format("{} failed, and count as 100% wrong\n", failures.size());
  return text;
}

std::string broken_limit_text(const Validation::BrokenLimit& broken) {
  const std::string metric = spelling(broken.limit.metric);
  if (!broken.error) return "no chosen case measures " + metric;
  return fmt::format("{}.{} is {}%, above {}%", spelling(broken.kind), metric, *broken.error, broken.limit.percent);
}

Json timed_points_json(const std::vector<Validation::Point>& points) {
  Json json = Json::array();
  for (const Validation::Point& point : points) {
    json.push_back({{"id", point.id}, {"measured_s", point.measured_s}, {"predicted_s", point.predicted_s}});
    if (point.bytes) json.back()["bytes"] = *point.bytes;
  }
  return json;
}

Json scores_json(const Scores& scores, const std::optional<std::vector<Validation::Point>>& points = {}) {
  Json json{{"cases", scores.cases},
            {"overall", to_json(scores.overall)},
            {"sources", Json::object()},
            {"worst", Json::array()},
            {"failures", Json::array()}};
  for (const auto& [name, source] : scores.sources)
    json["sources"][name] = {{"cases", source.cases}, {"errors", to_json(source.errors)}};
  for (const auto& [regime, group] : scores.regimes)
    json["regimes"][spelling(regime)] = {
        {"cases", group.cases}, {"sources", group.sources}, {"errors", to_json(group.errors)}};
  for (const auto& [id, errors] : scores.worst) json["worst"].push_back({{"id", id}, {"errors", to_json(errors)}});
  for (const auto& [id, error] : scores.failures) json["failures"].push_back({{"id", id}, {"error", error}});
  if (points) json["points"] = timed_points_json(*points);
  if (scores.left_out) json["left_out"] = to_json(*scores.left_out);
  return json;
}

const char* note_on(const Refit::FittedConstant& constant) {
  if (constant.is_at_bound) return "at its bound";
  return constant.deviation_ratio > 0.7 ? "barely determined" : "";
}

}  // namespace

Json to_json(const Validation& validation) {
  Json json{{"grade", spelling(validation.grade)},
            {"kinds", Json::object()},
            {"broken_limits", Json::array()},
            {"passed", validation.passed()},
            {"warnings", to_json(validation.warnings)}};
  for (const auto& [kind, scores, points] : validation.kinds)
    json["kinds"][spelling(kind)] = scores_json(scores, points);
  for (const Validation::BrokenLimit& broken : validation.broken_limits)
    json["broken_limits"].push_back(broken_limit_text(broken));
  return json;
}

std::string to_text(const Validation& validation) {
  std::string text;
  for (const auto& [kind, scores, points] : validation.kinds) {
    text += fmt::format("{}# {}, {} cases\n", text.empty() ? "" : "\n", spelling(kind), spelling(validation.grade));
    text += scores_text(scores);
  }
  for (const Validation::BrokenLimit& broken : validation.broken_limits)
    text += "over the limit: " + broken_limit_text(broken) + "\n";
  return text;
}

Answer answer_of(const Validation& validation) {
  constexpr std::array<std::pair<Metric, const char*>, 6> kHeadlines{{{Metric::kStep, "step time"},
                                                                      {Metric::kKernel, "kernel time"},
                                                                      {Metric::kLarge, "large messages"},
                                                                      {Metric::kMedium, "medium messages"},
                                                                      {Metric::kSmall, "small messages"},
                                                                      {Metric::kMemory, "memory"}}};
  std::vector<std::string> errors;
  std::vector<std::string> bases;
  size_t failures = 0;
  for (const Validation::Kind& scored : validation.kinds) {
    const Scores& scores = scored.scores;
    const std::string kind = spelling(scored.kind);
    const PercentErrors& overall = scores.left_out ? scores.left_out->overall : scores.overall;
    const auto* headline =
        std::ranges::find_if(kHeadlines, [&](const auto& one) { return overall.contains(one.first); });
    if (headline != kHeadlines.end())
      errors.push_back(fmt::format("{:.1f}% on {} ({})", overall.at(headline->first), kind, headline->second));
    bases.push_back(fmt::format("{}: {} cases, {}", kind, scores.cases,
                                scores.left_out ? "each source left out of the fit in turn" : "constants as shipped"));
    failures += scores.failures.size();
  }
  return {
      fmt::format("{}{}.", errors.empty() ? "These cases measure no time" : "Predictions are off by " + listed(errors),
                  failures > 0 ? fmt::format("; {} cases failed to run", failures) : ""),
      fmt::format("Grade {}; {}", spelling(validation.grade), fmt::join(bases, "; "))};
}

Json to_json(const Refit& refit) {
  Json json{{"kinds", Json::object()}, {"files", Json::array()}, {"warnings", to_json(refit.warnings)}};
  for (const Refit::Kind& fit : refit.kinds) {
    Json constants = Json::array();
    for (const Refit::FittedConstant& constant : fit.constants) {
      constants.push_back({{"name", constant.name},
                           {"unit", constant.unit},
                           {"before", constant.before},
                           {"after", constant.after},
                           {"sources", constant.sources},
                           {"remaining_doubt", constant.deviation_ratio},
                           {"at_bound", constant.is_at_bound}});
    }
    json["kinds"][spelling(fit.kind)] = {
        {"constants", std::move(constants)}, {"before", to_json(fit.before)}, {"after", scores_json(fit.after)}};
  }
  for (const Refit::File& file : refit.files) json["files"].push_back(file.path);
  return json;
}

std::string to_text(const Refit& refit) {
  std::string text;
  for (const Refit::Kind& fit : refit.kinds) {
    std::vector<Row> rows{{"constant", "before", "after", "unit", "sources", ""}};
    for (const Refit::FittedConstant& constant : fit.constants) {
      rows.push_back({constant.name, fmt::format("{:g}", constant.before), fmt::format("{:g}", constant.after),
                      constant.unit, std::to_string(constant.sources), note_on(constant)});
    }
    text += fmt::format("{}# {}\n{}Error before: {}\n{}", text.empty() ? "" : "\n", spelling(fit.kind),
                        rows.size() > 1 ? aligned(rows, "lrrlrl") : "No constant is left for these cases to fit.\n",
                        errors_line(fit.before), scores_text(fit.after));
  }
  return text;
}

}  // namespace gradwire
