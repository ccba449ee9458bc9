#include "report/calibration.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/result_writer.h"
#include "report/measured_run.h"
#include "report/table.h"

namespace gradwire {
namespace {

std::string names_paragraph(const std::string& title, const Names& names) {
  if (names.empty()) return "";
  std::string text = title + ":";
  for (const std::string& name : names)
    text += (text.size() - text.rfind('\n') + name.size() > 116 ? "\n  " : " ") + name;
  return text + '\n';
}

std::string error_cell(double percent) { return fmt::format("{:.1f}%", percent); }

Json errors_json(const Calibration::Errors& errors) { return {{"median", errors.median}, {"mean", errors.mean}}; }

Names alternative_names(const Calibration& calibration) {
  Names names(calibration.alternatives.size());
  std::ranges::transform(calibration.alternatives, names.begin(), &AlternativeConstants::name);
  return names;
}

}  // namespace

Json to_json(const Calibration& calibration) {
  Json json{{"inputs", Json::array()},
            {"left_out", Json::object()},
            {"warnings", to_json(calibration.warnings)},
            {"fitted", Json::array()},
            {"confirmed", calibration.confirmed},
            {"undetermined", calibration.undetermined},
            {"alternatives", alternative_names(calibration)},
            {"cluster", *calibration.cluster}};
  for (const Calibration::Input& input : calibration.inputs) {
    Json& entry = json["inputs"].emplace_back(input.shape ? run_json(input.id, *input.shape) : Json{{"log", input.id}});
    entry["points"] = input.points;
    entry["median_error_before"] = input.median_error_before;
    entry["median_error_after"] = input.median_error_after;
  }
  for (const Calibration::LeftOutGroup& group : calibration.left_out)
    json["left_out"][group.name] = {
        {"points", group.points}, {"before", errors_json(group.before)}, {"after", errors_json(group.after)}};
  for (const Calibration::FittedConstant& constant : calibration.fitted) {
    json["fitted"].push_back({{"name", constant.name},
                              {"unit", constant.unit},
                              {"before", constant.before},
                              {"value", constant.value},
                              {"range", to_json(constant.range)},
                              {"meaning", constant.meaning}});
  }
  return json;
}

std::string to_text(const Calibration& calibration) {
  std::vector<Row> inputs{{"log", "run", "points", "median error", "fitted"}};
  for (const Calibration::Input& input : calibration.inputs) {
    inputs.push_back({input.id, input.shape ? shape_text(*input.shape) : "", std::to_string(input.points),
                      error_cell(input.median_error_before), error_cell(input.median_error_after)});
  }
  std::vector<Row> fitted{{"fitted constant", "was", "now", "68% range", "unit"}};
  for (const Calibration::FittedConstant& constant : calibration.fitted) {
    fitted.push_back({constant.name, fmt::format("{:g}", constant.before), fmt::format("{:g}", constant.value),
                      fmt::format("{:g} to {:g}", constant.range.low, constant.range.high), constant.unit});
  }
  std::vector<Row> checks{{"left out of a second fit", "points", "median error", "fitted", "mean error", "fitted"}};
  for (const auto& [name, points, before, after] : calibration.left_out) {
    checks.push_back({name, std::to_string(points), error_cell(before.median), error_cell(after.median),
                      error_cell(before.mean), error_cell(after.mean)});
  }
  return aligned(inputs, "llrrr") + '\n' +
         (fitted.size() > 1 ? aligned(fitted, "lrrrl") : "No constant would improve the fit enough to change it.\n") +
         names_paragraph("Kept, since the data agree", calibration.confirmed) +
         names_paragraph("Kept, since the data cannot determine them", calibration.undetermined) +
         names_paragraph("These fit as well, each slow by itself, and the file carries them",
                         alternative_names(calibration)) +
         (checks.size() > 1 ? '\n' + aligned(checks, "lrrrrr") : "");
}

}  // namespace gradwire
