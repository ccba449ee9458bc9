#include "validate/refit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "scenario/catalog.h"
#include "scenario/cluster_reader.h"
#include "scenario/embedded.h"
#include "sim/error.h"
#include "validate/parameters.h"
#include "validate/score.h"

namespace gradwire {
namespace {

constexpr size_t kRefitSizesPerBand = 6;
constexpr double kWorthOfASource = 4;
// Scores are absolute errors, and sources that disagree should not be split down the middle.
constexpr double kRefitCorner = 0.3;
constexpr int kRefitTries = 5;
constexpr int kMostRefitPasses = 3;
constexpr const char* kCoreWait = "socket.core_wait";
constexpr std::string_view kIntervalsPath = "validate/data/intervals.json";

std::vector<Case> sample_of(const std::vector<Case>& cases, size_t per_source) {
  std::map<std::string, std::vector<const Case*>> by_source;
  for (const Case& one : cases) {
    if (!one.times.empty()) by_source[one.source].push_back(&one);
  }
  std::vector<Case> sample;
  for (const auto& [source, list] : by_source) {
    for (const size_t index : spread_indexes(list.size(), per_source))
      sample.push_back(thinned(*list[index], kRefitSizesPerBand));
  }
  return sample;
}

std::set<std::string> constants_read_by(const std::vector<Prediction>& predictions) {
  std::set<std::string> names;
  for (const Prediction& prediction : predictions)
    names.insert(prediction.constants.begin(), prediction.constants.end());
  return names;
}

// The interval is judged by the fit's own errors, so its left-out figures would say nothing.
Json without_interval(Json errors) {
  errors.erase("outside_range");
  errors.erase("range_width");
  return errors;
}

// Fits one kind of case after another, each on top of the values before it.
class Refitter {
 public:
  Refitter(const Json& request, const Workers& workers) : workers_(workers) {
    Fields fields(request, "");
    filter_ = read_case_filter(fields);
    if (filter_.grade == "faulty") fields.fail("grade", "faulty runs are for diagnosis, never for fitting");
    per_source_ = fields.integer("sample", {1, 1e9}, 32);
    Fields& starts = fields.list("constants");
    for (const std::string& index : starts.keys()) {
      const std::string& start = name_starts_.emplace_back(starts.text(index));
      const auto is_named = [&](const auto& entry) {
        return entry.first.starts_with(start) && entry.second.status == "fitted";
      };
      if (std::ranges::none_of(default_constants().table(), is_named))
        starts.fail(index, "no fitted constant's name starts so; they are in models/data/");
    }
    fields.finish();
  }

  Json run() {
    Json kinds = Json::object();
    for (const std::vector<Case>& cases : by_kind(load_cases(filter_))) kinds[cases.front().kind] = fit_kind(cases);
    return {{"kinds", std::move(kinds)}, {"files", files_}, {"warnings", warnings_}};
  }

 private:
  bool is_whole() const {
    return filter_.file.empty() && filter_.match.empty() && filter_.grade == "core" && name_starts_.empty();
  }

  std::vector<Prediction> predict_with(const std::vector<Case>& cases, const Json& changes) const {
    return predict_all(
        cases, [&](const Case&) { return changes; }, workers_);
  }

  // Unless it is asked for by name, a constant belongs to the first kind that reads it, so that training runs cannot
  // bend the network's constants to hide a mistake of their own.
  std::set<std::string> owned_by_other_kinds(const std::string& kind) const {
    if (!name_starts_.empty()) return {};
    const Names earlier(case_kinds().begin(), std::ranges::find(case_kinds(), kind));
    std::set<std::string> owned;
    if (!earlier.empty())
      owned = constants_read_by(predict_with(sample_of(load_cases({.kinds = earlier}), per_source_), {}));
    // Only the loopback runs say how many cores they had.
    if (kind == "sockets") {
      owned.erase(kCoreWait);
    } else {
      owned.insert(kCoreWait);
    }
    return owned;
  }

  std::vector<Parameter> parameters_for(const std::string& kind, const std::vector<Prediction>& predictions) const {
    const std::set<std::string> owned = owned_by_other_kinds(kind);
    std::vector<Parameter> parameters;
    for (const std::string& name : constants_read_by(predictions)) {
      const Constant& constant = default_constants().table().at(name);
      const auto starts_name = [&](const std::string& start) { return name.starts_with(start); };
      if (constant.status != "fitted" || constant.low >= constant.high || owned.contains(name)) continue;
      if (name_starts_.empty() || std::ranges::any_of(name_starts_, starts_name)) {
        Parameter& parameter = parameters.emplace_back(constant_parameter(name));
        parameter.range.value = changes_["cluster"]["constants"].value(name, constant.value);
      }
    }
    return parameters;
  }

  // A case that fails would only stop the fit; the scores afterwards still count it.
  std::vector<Prediction> keep_those_that_run(std::vector<Case>& sample) {
    std::vector<Prediction> predictions = predict_with(sample, {});
    for (size_t i = sample.size(); i-- > 0;) {
      if (predictions[i].failure.empty()) continue;
      warnings_.push_back(fmt::format("{} is left out of the fit: {}", sample[i].id, predictions[i].failure));
      sample.erase(sample.begin() + i);
      predictions.erase(predictions.begin() + i);
    }
    return predictions;
  }

  Json changes_with(const std::vector<Parameter>& parameters, const std::vector<double>& values) const {
    Json changes = changes_;
    merge_into(changes, scenario_changes(parameters, values));
    return changes;
  }

  Json fit_kind(std::vector<Case> cases) {
    const std::string kind = cases.front().kind;
    for (Case& one : cases) {
      Json scenario = *one.scenario;
      scenario["cluster"] = cluster_object(scenario["cluster"]);
      merge_into(scenario, changes_);
      one.scenario = std::make_shared<Json>(std::move(scenario));
    }
    std::vector<Case> sample = sample_of(cases, per_source_);
    const std::vector<Prediction> first = keep_those_that_run(sample);
    const std::vector<Parameter> parameters = parameters_for(kind, first);
    RobustFit fit = fit_to_cases(parameters, sample, first, kWorthOfASource, workers_, kRefitCorner);
    for (int pass = 1; fit.improve(kRefitTries) && pass < kMostRefitPasses; ++pass) fit.linearise();
    const std::vector<double> values = rounded_values(parameters, fit.values());

    Json result{{"constants", describe(parameters, values, fit.remaining_doubt())},
                {"before", score_cases(cases, predict_with(cases, {}), 0)["overall"]},
                {"after", score_cases(cases, predict_with(cases, changes_with(parameters, values)), 5)}};
    if (is_whole()) {
      const std::vector<Prediction> left_out = predict_left_out(cases, sample, parameters, fit);
      result["after"]["left_out"] = store_left_out(cases, left_out, result["after"]["overall"]);
    }
    changes_ = changes_with(parameters, values);
    for (size_t i = 0; i < parameters.size(); ++i) store_constant(parameters[i].name, values[i]);
    return result;
  }

  static Json describe(const std::vector<Parameter>& parameters, const std::vector<double>& values,
                       const std::vector<double>& doubts) {
    Json list = Json::array();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Unknown& range = parameters[i].range;
      list.push_back({{"name", parameters[i].name},
                      {"unit", parameters[i].unit},
                      {"before", range.value},
                      {"after", values[i]},
                      {"remaining_doubt", std::round(100 * doubts[i]) / 100},
                      {"at_bound", values[i] <= range.low || values[i] >= range.high}});
    }
    return list;
  }

  // Each refit is linearised; the source that it left out is then simulated in full.
  std::vector<Prediction> predict_left_out(const std::vector<Case>& cases, const std::vector<Case>& sample,
                                           const std::vector<Parameter>& parameters, const RobustFit& fit) const {
    std::map<std::string, Json> changes;
    for (const Case& one : cases) {
      if (changes.contains(one.source)) continue;
      std::vector<bool> is_left_out(sample.size());
      for (size_t i = 0; i < sample.size(); ++i) is_left_out[i] = sample[i].source == one.source;
      changes[one.source] = scenario_changes(parameters, fit.values_without(is_left_out));
    }
    return predict_all(
        cases, [&](const Case& one) { return changes.at(one.source); }, workers_);
  }

  std::string text_of(std::string_view path) const { return files_.value(path, std::string(built_in_text(path))); }

  void store_json(std::string_view path, const Json& changes) {
    Json document = parse_json(text_of(path), std::string(path));
    for (const auto& [key, value] : changes.items()) document[key] = value;
    files_[path] = document.dump(1) + '\n';
  }

  Json store_left_out(const std::vector<Case>& cases, const std::vector<Prediction>& predictions, const Json& fitted) {
    const Json scores = score_cases(cases, predictions, 0);
    Json left_out{{"overall", without_interval(scores["overall"])}};
    for (const auto& [source, row] : scores["sources"].items())
      left_out["sources"][source] = without_interval(row["errors"]);
    store_json(kLeftOutPath, {{cases.front().kind, {{"fitted", without_interval(fitted)}, {"left_out", left_out}}}});
    if (cases.front().is_training()) {
      const Range factors = step_interval(cases, predictions);
      store_json(kIntervalsPath,
                 {{"training",
                   {{"low", std::floor(factors.low * 1000) / 1000}, {"high", std::ceil(factors.high * 1000) / 1000}}}});
    }
    return left_out;
  }

  void store_constant(const std::string& name, double value) {
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with("models/data/")) continue;
      const std::string text = with_constant_value(text_of(file.path), name, value);
      if (text != text_of(file.path)) files_[file.path] = text;
    }
  }

  const Workers& workers_;
  CaseFilter filter_;
  size_t per_source_ = 0;
  Names name_starts_;
  Json changes_{{"cluster", {{"constants", Json::object()}}}};
  Json files_ = Json::object();
  Json warnings_ = Json::array();
};

}  // namespace

std::string with_constant_value(std::string text, const std::string& name, double value) {
  const size_t entry = text.find('"' + name + "\":");
  if (entry == std::string::npos) return text;
  const size_t start = text.find_first_of("-0123456789", text.find("\"value\"", entry));
  const size_t length = text.find_first_not_of("+-.eE0123456789", start) - start;
  if (std::stod(text.substr(start, length)) == value) return text;
  return text.replace(start, length, fmt::format("{}", value));
}

Range step_interval(const std::vector<Case>& cases, const std::vector<Prediction>& predictions) {
  std::map<std::string, std::vector<double>> by_source;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!cases[i].times.empty() && predictions[i].failure.empty())
      by_source[cases[i].source].push_back(cases[i].times[0] / predictions[i].times[0]);
  }
  if (by_source.empty()) throw SimulationError("no timed training case ran, so there is no interval");
  std::vector<std::pair<double, double>> weighted;
  for (const auto& [source, ratios] : by_source) {
    for (const double ratio : ratios) weighted.emplace_back(ratio, 1.0 / ratios.size() / by_source.size());
  }
  std::ranges::sort(weighted);
  // The narrowest run of them that holds 80% of the weight. Real runs go wrong on the slow side, so the tails differ.
  Range narrowest{0, kUnlimited};
  double held = 0;
  auto first = weighted.begin();
  for (const auto& [ratio, weight] : weighted) {
    held += weight;
    while (held > 0.8 - 1e-9) {
      if (ratio - first->first < narrowest.high - narrowest.low) narrowest = {first->first, ratio};
      held -= (first++)->second;
    }
  }
  // An interval that left out the prediction itself would only confuse.
  return {std::min(1.0, narrowest.low), std::max(1.0, narrowest.high)};
}

Json refit(const Json& request, const Workers& workers) { return Refitter(request, workers).run(); }

}  // namespace gradwire
