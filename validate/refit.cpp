#include "validate/refit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "io/catalog.h"
#include "io/embedded.h"
#include "io/names.h"
#include "sim/error.h"
#include "studies/fitting/parameters.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

constexpr size_t kRefitSizesPerBand = 6;
constexpr double kSampleSizeOfASource = 4;
// Scores are absolute errors, and sources that disagree should not be split down the middle.
constexpr double kRefitLossScale = 0.3;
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

// The interval is judged by the fit's own errors, so its left-out figures would say nothing.
PercentErrors without_interval(PercentErrors errors) {
  errors.erase(Metric::kOutsideRange);
  errors.erase(Metric::kRangeWidth);
  return errors;
}

std::vector<Refit::FittedConstant> fitted_constants(const std::vector<Parameter>& parameters,
                                                    const std::vector<double>& values,
                                                    const std::vector<double>& deviation_ratios) {
  std::vector<Refit::FittedConstant> constants;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, unit, range] = parameters[i];
    constants.push_back({.name = name,
                         .unit = unit,
                         .before = range.value,
                         .after = values[i],
                         .deviation_ratio = std::round(100 * deviation_ratios[i]) / 100,
                         .is_at_bound = values[i] <= range.low || values[i] >= range.high});
  }
  return constants;
}

// Fits one kind of case after another, each on top of the values before it.
class Refitter {
 public:
  Refitter(const RefitRequest& request, const Workers& workers) : request_(request), workers_(workers) {}

  Refit run() {
    for (const std::vector<Case>& cases : by_kind(selected_cases(request_.selection)))
      result_.kinds.push_back(fit_kind(with_constants(cases, fitted_)));
    return result_;
  }

 private:
  // Unless it is asked for by name, a constant belongs to the first kind that reads it, so that training runs cannot
  // bend the network's constants to hide a mistake of their own.
  std::set<std::string> owned_by_other_kinds(CaseKind kind) const {
    if (!request_.name_starts.empty()) return {};
    std::vector<CaseKind> earlier;
    for (int index = 0; index < static_cast<int>(kind); ++index) earlier.push_back(static_cast<CaseKind>(index));
    std::set<std::string> owned;
    if (!earlier.empty())
      owned = constants_read_by(
          predict_all(sample_of(load_cases({.kinds = earlier}), request_.cases_per_source), workers_));
    // Only the loopback runs say how many cores they had.
    if (kind == CaseKind::kSockets) {
      owned.erase(kCoreWait);
    } else {
      owned.insert(kCoreWait);
    }
    return owned;
  }

  std::vector<Parameter> parameters_for(CaseKind kind, const std::vector<Prediction>& predictions) const {
    const std::set<std::string> owned = owned_by_other_kinds(kind);
    std::vector<Parameter> parameters;
    for (const std::string& name : constants_read_by(predictions)) {
      const Constant& constant = default_constants().table().at(name);
      const auto starts_name = [&](const std::string& start) { return name.starts_with(start); };
      if (constant.fitted_to.empty() || constant.low >= constant.high || owned.contains(name)) continue;
      if (request_.name_starts.empty() || std::ranges::any_of(request_.name_starts, starts_name)) {
        Parameter& parameter = parameters.emplace_back(constant_parameter(name));
        if (fitted_.contains(name)) parameter.range.value = fitted_.at(name);
      }
    }
    return parameters;
  }

  // A case that fails would only stop the fit; the scores afterwards still count it.
  std::vector<Prediction> keep_those_that_run(std::vector<Case>& sample) {
    std::vector<Prediction> predictions = predict_all(sample, workers_);
    for (size_t i = sample.size(); i-- > 0;) {
      const std::optional<std::string>& failure = predictions[i].failure;
      if (!failure) continue;
      result_.warnings.push_back(
          {Warning::Code::kIncomplete, fmt::format("{} is left out of the fit: {}", sample[i].id, *failure)});
      sample.erase(sample.begin() + i);
      predictions.erase(predictions.begin() + i);
    }
    return predictions;
  }

  Refit::Kind fit_kind(const std::vector<Case>& cases) {
    const CaseKind kind = cases.front().kind;
    std::vector<Case> sample = sample_of(cases, request_.cases_per_source);
    const std::vector<Prediction> first = keep_those_that_run(sample);
    const std::vector<Parameter> parameters = parameters_for(kind, first);
    RobustFit fit = fit_to_cases(parameters, sample, first, kSampleSizeOfASource, workers_, kRefitLossScale);
    for (int pass = 1; fit.improve(kRefitTries) && pass < kMostRefitPasses; ++pass) fit.linearise();
    const std::vector<double> values = rounded_values(parameters, fit.values());

    const ConstantValues named = values_by_name(parameters, values);
    Refit::Kind fitted{.kind = kind,
                       .constants = fitted_constants(parameters, values, fit.posterior_deviation_ratios()),
                       .before = score_cases(cases, predict_all(cases, workers_), 0).overall,
                       .after = score_cases(cases, predict_all(with_constants(cases, named), workers_), 5)};
    if (request_.selection.is_whole() && request_.name_starts.empty())
      fitted.after.left_out =
          store_left_out(cases, predict_left_out(cases, sample, parameters, fit), fitted.after.overall);
    for (const auto& [name, value] : named) store_constant(name, value);
    return fitted;
  }

  // Each refit is linearised; the source that it left out is then simulated in full.
  std::vector<Prediction> predict_left_out(std::vector<Case> cases, const std::vector<Case>& sample,
                                           const std::vector<Parameter>& parameters, const RobustFit& fit) const {
    std::map<std::string, ConstantValues> without;
    for (const Case& one : cases) {
      if (without.contains(one.source)) continue;
      std::vector<bool> is_left_out(sample.size());
      for (size_t i = 0; i < sample.size(); ++i) is_left_out[i] = sample[i].source == one.source;
      without[one.source] = values_by_name(parameters, fit.values_without(is_left_out));
    }
    for (Case& one : cases) one = with_constants(one, without.at(one.source));
    return predict_all(cases, workers_);
  }

  std::string text_of(std::string_view path) const {
    const auto file = std::ranges::find(result_.files, path, &Refit::File::path);
    return file == result_.files.end() ? std::string(built_in_text(path)) : file->text;
  }

  void store_text(std::string_view path, const std::string& text) {
    const auto file = std::ranges::find(result_.files, path, &Refit::File::path);
    if (file == result_.files.end()) {
      result_.files.push_back({std::string(path), text});
    } else {
      file->text = text;
    }
  }

  void store_json(std::string_view path, CaseKind kind, const Json& entry) {
    Json document = parse_json(text_of(path), std::string(path));
    document[spelling(kind)] = entry;
    store_text(path, document.dump(1) + '\n');
  }

  LeftOutErrors store_left_out(const std::vector<Case>& cases, const std::vector<Prediction>& predictions,
                               const PercentErrors& fitted) {
    const CaseKind kind = cases.front().kind;
    const Scores scores = score_cases(cases, predictions, 0);
    LeftOutErrors left_out{without_interval(scores.overall)};
    for (const auto& [source, own] : scores.sources) left_out.sources[source] = without_interval(own.errors);
    store_json(kLeftOutPath, kind, to_json(StoredErrors{without_interval(fitted), left_out}));
    if (kind == CaseKind::kTraining) {
      const Range factors = step_interval(cases, predictions);
      store_json(kIntervalsPath, kind,
                 {{"low", std::floor(factors.low * 1000) / 1000}, {"high", std::ceil(factors.high * 1000) / 1000}});
    }
    return left_out;
  }

  void store_constant(const std::string& name, double value) {
    fitted_[name] = value;
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with("models/data/")) continue;
      const std::string text = with_constant_value(text_of(file.path), name, value);
      if (text != text_of(file.path)) store_text(file.path, text);
    }
  }

  const RefitRequest& request_;
  const Workers& workers_;
  ConstantValues fitted_;  // By the kinds so far.
  Refit result_;
};

}  // namespace

RefitRequest read_refit_request(const Json& written) {
  Fields fields(written, "");
  RefitRequest request{.selection = read_case_selection(fields)};
  if (request.selection.filter.grade == Grade::kFaulty)
    fields.fail("grade", "faulty runs are for diagnosis, never for fitting");
  request.cases_per_source = fields.integer("sample", {1, 1e9}, request.cases_per_source);
  Fields& starts = fields.list("constants");
  for (const std::string& index : starts.keys()) {
    const std::string& start = request.name_starts.emplace_back(starts.text(index));
    const auto is_named = [&](const auto& entry) {
      return entry.first.starts_with(start) && entry.second.status == "fitted";
    };
    if (std::ranges::none_of(default_constants().table(), is_named))
      starts.fail(index, "no fitted constant's name starts so; they are in models/data/");
  }
  fields.finish();
  return request;
}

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
    if (!cases[i].times.empty() && !predictions[i].failure)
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

Refit refit(const RefitRequest& request, const Workers& workers) { return Refitter(request, workers).run(); }

}  // namespace gradwire
