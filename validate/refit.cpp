#include "validate/refit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "io/catalog.h"
#include "io/embedded.h"
#include "io/names.h"
#include "io/validated_errors.h"
#include "sim/error.h"
#include "studies/fitting/parameters.h"
#include "studies/measurements/points.h"
#include "validate/intervals.h"

namespace gradwire {
namespace {

constexpr size_t kRefitSizesPerBand = 6;
constexpr double kSampleSizeOfASource = 4;
// Scores are absolute errors, and sources that disagree should not be split down the middle.
constexpr double kRefitLossScale = 0.3;
constexpr int kRefitTries = 8;
constexpr int kMostRefitPasses = 6;
// A source counts towards a constant if one prior standard deviation of that moves one of its predictions this much.
constexpr double kLeastSensitivity = 0.01;

// Constants that are fitted together, and the kinds of case that they are fitted to.
struct FitStage {
  std::string_view name;  // As a constant's `fitted_to`.
  std::vector<CaseKind> kinds;
};

std::vector<FitStage> fit_stages() {
  return {{"network", {CaseKind::kCollectives, CaseKind::kSockets}},
          {"kernels", {CaseKind::kKernels}},
          {"training", {CaseKind::kTraining, CaseKind::kPytorch}}};
}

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

// A time is the longest of several limits, so a fit can stall on a kink. Slopes from its other side, or from nearer,
// may lead on.
void converge(RobustFit& fit) {
  const auto descend = [&](double step) {
    for (int pass = 1; fit.improve(kRefitTries) && pass < kMostRefitPasses; ++pass) fit.linearise(step);
  };
  descend(RobustFit::kUsualDifferenceStep);
  for (const double share : {-1.0, 0.5, -0.5, 1.0}) {
    fit.linearise(share * RobustFit::kUsualDifferenceStep);
    descend(share * RobustFit::kUsualDifferenceStep);
  }
}

// The interval is judged by the fit's own errors, so its left-out figures would say nothing.
PercentErrors without_interval(PercentErrors errors) {
  errors.erase(Metric::kOutsideRange);
  errors.erase(Metric::kRangeWidth);
  return errors;
}

// By parameter.
std::vector<int> sources_moved(const RobustFit& fit, const std::vector<Case>& sample, size_t parameters) {
  std::vector<std::set<std::string>> moved(parameters);
  for (size_t block = 0; block < sample.size(); ++block) {
    const std::vector<double> sensitivities = fit.sensitivities(block);
    for (size_t i = 0; i < parameters; ++i) {
      if (sensitivities[i] >= kLeastSensitivity) moved[i].insert(sample[block].source);
    }
  }
  std::vector<int> counts(parameters);
  std::ranges::transform(moved, counts.begin(), [](const auto& sources) { return static_cast<int>(sources.size()); });
  return counts;
}

std::vector<Refit::FittedConstant> fitted_constants(const std::vector<Parameter>& parameters, const RobustFit& fit,
                                                    const std::vector<Case>& sample) {
  const std::vector<double> values = rounded_values(parameters, fit.values());
  const std::vector<double> deviation_ratios = fit.posterior_deviation_ratios();
  const std::vector<int> sources = sources_moved(fit, sample, parameters.size());
  std::vector<Refit::FittedConstant> constants;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, unit, range] = parameters[i];
    constants.push_back({.name = name,
                         .unit = unit,
                         .before = default_constants().at(name).value,
                         .after = values[i],
                         .deviation_ratio = std::round(100 * deviation_ratios[i]) / 100,
                         .is_at_bound = values[i] <= range.low || values[i] >= range.high,
                         .sources = sources[i]});
  }
  return constants;
}

template <class Item>
std::vector<Item> of_kind(CaseKind kind, const std::vector<Case>& cases, const std::vector<Item>& items) {
  std::vector<Item> kept;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (cases[i].kind == kind) kept.push_back(items[i]);
  }
  return kept;
}

class Refitter {
 public:
  Refitter(const RefitRequest& request, const Workers& workers)
      : request_(request), workers_(workers), errors_(*built_in_errors(true)) {}

  Refit run() {
    const std::vector<Case> all = selected_cases(request_.selection);
    for (const FitStage& stage : fit_stages()) {
      std::vector<Case> cases;
      std::ranges::copy_if(all, std::back_inserter(cases),
                           [&](const Case& one) { return std::ranges::count(stage.kinds, one.kind) > 0; });
      if (!cases.empty()) fit_stage(stage, with_constants(cases, fitted_));
    }
    return result_;
  }

 private:
  bool is_whole(const FitStage& stage) const {
    const CaseSelection& selection = request_.selection;
    return selection.is_whole() && request_.name_starts.empty() &&
           std::ranges::all_of(stage.kinds, [&](CaseKind kind) { return selection.filter.wants(kind); });
  }

  // A constant that is asked for by name is fitted to whatever cases were chosen.
  bool is_free(const FitStage& stage, const std::string& name, const Constant& constant) const {
    if (constant.status != "fitted" || constant.low >= constant.high) return false;
    if (request_.name_starts.empty()) return constant.fitted_to == stage.name;
    return std::ranges::any_of(request_.name_starts, [&](const std::string& start) { return name.starts_with(start); });
  }

  // Where the fit starts.
  ConstantValues free_constants(const FitStage& stage) const {
    ConstantValues values;
    for (const auto& [key, constant] : default_constants().table()) {
      const std::string name(key);
      if (!is_free(stage, name, constant)) continue;
      values[name] = is_whole(stage) ? constant.prior : (fitted_.contains(name) ? fitted_.at(name) : constant.value);
    }
    return values;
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

  void fit_stage(const FitStage& stage, const std::vector<Case>& cases) {
    const ConstantValues start = free_constants(stage);
    std::vector<Case> sample = with_constants(sample_of(cases, request_.cases_per_source), start);
    const std::vector<Prediction> first = keep_those_that_run(sample);
    const std::set<std::string> read = constants_read_by(first);
    std::vector<Parameter> parameters;
    for (const auto& [name, value] : start) {
      if (read.contains(name)) {
        parameters.emplace_back(constant_parameter(name)).range.value = value;
      } else if (is_whole(stage)) {
        result_.warnings.push_back(
            {Warning::Code::kNoEffect, name + " is marked as fitted, but no case of its fit reads it"});
      }
    }
    RobustFit fit = fit_to_cases(parameters, sample, first, kSampleSizeOfASource, workers_, kRefitLossScale);
    converge(fit);

    std::vector<Refit::FittedConstant> constants = fitted_constants(parameters, fit, sample);
    for (const Refit::FittedConstant& constant : constants) store_constant(constant.name, constant.after);
    const std::vector<Prediction> before = predict_all(cases, workers_);
    const std::vector<Prediction> after = predict_all(with_constants(cases, fitted_), workers_);
    std::vector<Prediction> left_out;
    if (is_whole(stage)) {
      left_out = predict_left_out(cases, sample, parameters, fit);
      store_intervals(cases, left_out, constants);
    }
    for (const std::vector<Case>& own : by_kind(cases)) {
      const CaseKind kind = own.front().kind;
      // The stage's first kind lists its constants.
      Refit::Kind& fitted = result_.kinds.emplace_back(Refit::Kind{kind, std::exchange(constants, {})});
      fitted.before = score_cases(own, of_kind(kind, cases, before), 0).overall;
      fitted.after = score_cases(own, of_kind(kind, cases, after), 5);
      if (is_whole(stage))
        fitted.after.left_out = store_left_out(own, of_kind(kind, cases, left_out), fitted.after.overall);
    }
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
    for (const auto& [regime, own] : scores.regimes) left_out.regimes[regime] = without_interval(own.errors);
    store_json(kLeftOutPath, kind, to_json(StoredErrors{without_interval(fitted), left_out}));
    return left_out;
  }

  void store_intervals(const std::vector<Case>& cases, const std::vector<Prediction>& left_out,
                       const std::vector<Refit::FittedConstant>& constants) {
    renew_intervals(cases, left_out, errors_);
    std::erase_if(errors_.support, [](const auto& entry) { return !default_constants().has(entry.first); });
    for (const Refit::FittedConstant& constant : constants)
      errors_.support[constant.name] = {constant.after, constant.sources};
    store_text(kIntervalsPath, intervals_text(errors_));
    store_text(kMeasuredStepsPath, measured_steps_text(errors_.steps));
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
  ValidatedErrors errors_;
  ConstantValues fitted_;  // By the stages so far.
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

Refit refit(const RefitRequest& request, const Workers& workers) { return Refitter(request, workers).run(); }

}  // namespace gradwire
