#include "report/validation.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "report/table.h"

namespace gradwire {
namespace {

std::string errors_line(const Json& errors) {
  std::string line;
  for (const auto& [metric, error] : errors.items())
    line += fmt::format("{}{} {:.1f}%", line.empty() ? "" : ", ", metric, error.get<double>());
  return line;
}

std::string sources_table(const Json& scores) {
  const Json left_out = scores.value("left_out", Json{{"overall", Json::object()}, {"sources", Json::object()}});
  std::vector<Row> rows{{"source", "cases"}};
  for (const auto& item : scores["overall"].items()) rows[0].push_back(item.key());
  const auto add = [&](const std::string& name, const Json& cases, const Json& errors, const Json& without) {
    Row& row = rows.emplace_back(Row{name, cases.dump()});
    for (const auto& item : scores["overall"].items()) {
      const std::string& metric = item.key();
      row.push_back(errors.contains(metric) ? fmt::format("{:.1f}", errors[metric].get<double>()) : "-");
      if (without.contains(metric)) row.back() += fmt::format(" ({:.1f})", without[metric].get<double>());
    }
  };
  for (const auto& [source, row] : scores["sources"].items())
    add(source, row["cases"], row["errors"], left_out["sources"].value(source, Json::object()));
  add("mean of sources", scores["cases"], scores["overall"], left_out["overall"]);
  return aligned(rows, "l" + std::string(rows[0].size() - 1, 'r'));
}

std::string scores_text(const Json& scores) {
  std::string text;
  if (scores.contains("left_out")) {
    text += "Error with each source left out of the fit: " + errors_line(scores["left_out"]["overall"]) + "\n";
    text += "Error in percent, as shipped (and left out):\n";
  } else {
    text += "Error in percent:\n";
  }
  text += sources_table(scores);
  for (const Json& one : scores["worst"])
    text += fmt::format("worst: {}: {}\n", one["id"].get<std::string>(), errors_line(one["errors"]));
  constexpr size_t kMostFailuresShown = 10;
  const Json& failures = scores["failures"];
  for (size_t i = 0; i < std::min(failures.size(), kMostFailuresShown); ++i)
    text +=
        fmt::format("failed: {}: {}\n", failures[i]["id"].get<std::string>(), failures[i]["error"].get<std::string>());
  if (!failures.empty()) text += fmt::format("{} failed, and count as 100% wrong\n", failures.size());
  return text;
}

}  // namespace

std::string validation_text(const Json& result) {
  std::string text;
  for (const auto& [kind, scores] : result["kinds"].items()) {
    text += fmt::format("{}# {}, {} cases\n", text.empty() ? "" : "\n", kind, result["grade"].get<std::string>());
    text += scores_text(scores);
  }
  for (const Json& limit : result["broken_limits"]) text += "over the limit: " + limit.get<std::string>() + "\n";
  return text;
}

std::string refit_text(const Json& result) {
  std::string text;
  for (const auto& [kind, fit] : result["kinds"].items()) {
    std::vector<Row> rows{{"constant", "before", "after", "unit", ""}};
    for (const Json& constant : fit["constants"]) {
      const char* note = constant["at_bound"]                ? "at its bound"
                         : constant["remaining_doubt"] > 0.7 ? "barely determined"
                                                             : "";
      rows.push_back({constant["name"], fmt::format("{:g}", constant["before"].get<double>()),
                      fmt::format("{:g}", constant["after"].get<double>()), constant["unit"], note});
    }
    text += fmt::format("{}# {}\n{}Error before: {}\n{}", text.empty() ? "" : "\n", kind,
                        rows.size() > 1 ? aligned(rows, "lrrll") : "No constant is left for these cases to fit.\n",
                        errors_line(fit["before"]), scores_text(fit["after"]));
  }
  return text;
}

}  // namespace gradwire
