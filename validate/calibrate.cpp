#include "validate/calibrate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "scenario/catalog.h"
#include "sim/error.h"
#include "validate/evidence.h"
#include "validate/parameters.h"
#include "validate/score.h"

namespace gradwire {
namespace {

constexpr size_t kCalibrationSizesPerBand = 9;
constexpr size_t kMostFreed = 8;
constexpr size_t kFewestPointsToSplit = 6;
// Sizes of one band of one run share most of their error. Training steps and kernels are one band each.
constexpr double kWorthOfARun = 6;
// The cost is about twice a log-likelihood, so this asks for two standard deviations.
constexpr double kGainToFree = 4;
constexpr double kDeterminedDoubt = 0.5;
constexpr double kFirstReach = 0.2;
constexpr double kPoorFit = 0.15;

// One cluster may be further out than the typical one that a constant's range describes.
Parameter calibration_parameter(const std::string& name, const Json& cluster) {
  Parameter parameter = constant_parameter(name);
  Unknown& range = parameter.range;
  const Json own = cluster.value("constants", Json());
  if (own.is_object()) range.value = own.value(name, range.value);
  const bool is_share = parameter.unit.starts_with("share") || parameter.unit == "ratio";
  if (!is_share || name.ends_with("efficiency")) range.low /= 2;
  if (!is_share) range.high *= 2;
  range.low = std::min(range.low, range.value);
  range.high = std::max(range.high, range.value);
  return parameter;
}

std::vector<Parameter> calibration_parameters(const std::vector<Prediction>& predictions, const Json& cluster) {
  std::set<std::string> names;
  for (const Prediction& prediction : predictions)
    names.insert(prediction.constants.begin(), prediction.constants.end());
  std::vector<Parameter> parameters;
  for (const std::string& name : names) {
    const Constant& constant = default_constants().table().at(name);
    // Constants in MiB decide whether a run fits, not how long it takes.
    if (constant.status != "datasheet" && constant.low < constant.high && constant.unit != "MiB")
      parameters.push_back(calibration_parameter(name, cluster));
  }
  return parameters;
}

std::vector<Prediction> predict_or_refuse(const std::vector<Case>& cases, const Json& changes, const Workers& workers) {
  std::vector<Prediction> predictions = predict_all(
      cases, [&](const Case&) { return changes; }, workers);
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!predictions[i].failure.empty()) throw InputError(cases[i].id + ": " + predictions[i].failure);
  }
  return predictions;
}

struct PointSplit {
  std::vector<Case> fitted;
  std::vector<Case> left_out;
};

// Every third point is left out, starting one later in each case, so that every size is fitted somewhere.
PointSplit split_points(const std::vector<Case>& cases) {
  PointSplit split;
  size_t count = 0;
  for (size_t c = 0; c < cases.size(); ++c) {
    const Case& one = cases[c];
    count += one.times.size();
    std::array<std::vector<size_t>, 2> indexes;
    for (size_t i = 0; i < one.times.size(); ++i) indexes.at((c + i) % 3 == 1).push_back(i);
    if (!indexes[0].empty()) split.fitted.push_back(one.is_training() ? one : with_sizes(one, indexes[0]));
    if (!indexes[1].empty()) split.left_out.push_back(one.is_training() ? one : with_sizes(one, indexes[1]));
  }
  return count < kFewestPointsToSplit ? PointSplit{} : split;
}

// Frees one parameter at a time, the one that helps most, until none helps enough. Returns which are free.
std::vector<bool> fit_the_few(RobustFit& fit, size_t count) {
  std::vector<bool> is_free(count);
  std::vector<bool> was_tried(count);
  // A limit just behind the present one, such as a port behind its PCIe slot, has no slope nearby.
  fit.linearise(kFirstReach);
  for (size_t i = 0; i < count; ++i) fit.set_held(i, true);
  for (size_t freed = 0; freed < kMostFreed;) {
    double least = fit.reachable_cost() - kGainToFree;
    size_t best = count;
    for (size_t i = 0; i < count; ++i) {
      if (was_tried[i]) continue;
      fit.set_held(i, false);
      const double cost = fit.reachable_cost();
      fit.set_held(i, true);
      if (cost >= least) continue;
      least = cost;
      best = i;
    }
    if (best == count) break;
    was_tried[best] = true;
    const double before = fit.values()[best];
    fit.set_held(best, false);
    fit.improve(6);
    // The slope may have promised what the model then refused.
    is_free[best] = fit.values()[best] != before;
    fit.set_held(best, !is_free[best]);
    if (!is_free[best]) continue;
    ++freed;
    fit.linearise();
  }
  for (int round = 0; round < 3 && fit.improve(4); ++round) fit.linearise();
  return is_free;
}

struct Calibration {
  std::vector<bool> is_free;
  std::vector<double> values;
  std::vector<double> lows;
  std::vector<double> highs;
  std::vector<double> doubts;
  Json changes = Json::object();
};

Calibration fit_calibration(const std::vector<Parameter>& parameters, std::vector<Case> cases, const Workers& workers) {
  for (Case& one : cases) one = thinned(one, kCalibrationSizesPerBand);
  RobustFit fit = fit_to_cases(parameters, cases, predict_or_refuse(cases, {}, workers), kWorthOfARun, workers);
  Calibration found{.is_free = fit_the_few(fit, parameters.size()),
                    .values = rounded_values(parameters, fit.values()),
                    .lows = rounded_values(parameters, fit.values_shifted(-1)),
                    .highs = rounded_values(parameters, fit.values_shifted(1)),
                    .doubts = fit.remaining_doubt()};
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (found.is_free[i]) found.changes["cluster"]["constants"][parameters[i].name] = found.values[i];
  }
  return found;
}

std::vector<double> point_errors(const Case& measured, const Prediction& predicted) {
  std::vector<double> errors(measured.times.size());
  for (size_t i = 0; i < errors.size(); ++i) errors[i] = std::abs(predicted.times[i] / measured.times[i] - 1);
  return errors;
}

double as_percent(double share) { return std::round(1e4 * share) / 100; }

// For each size band, for steps and for each suite of kernels.
Json left_out_errors(const std::vector<Case>& cases, const Json& changes, const Workers& workers) {
  Json table = Json::object();
  for (const auto& [stage, applied] : {std::pair("before", Json()), std::pair("after", changes)}) {
    const std::vector<Prediction> predictions = predict_or_refuse(cases, applied, workers);
    std::map<std::pair<size_t, std::string>, std::vector<double>> groups;
    for (size_t c = 0; c < cases.size(); ++c) {
      const Case& one = cases[c];
      const std::vector<double> errors = point_errors(one, predictions[c]);
      for (size_t i = 0; i < errors.size(); ++i) {
        const size_t band = one.is_collective() ? band_of(one.sizes[i]) : kSizeBands.size();
        const std::string other = one.is_training() ? "steps" : one.id.substr(one.id.rfind(' ') + 1);
        groups[{band, one.is_collective() ? kSizeBands.at(band).name : other}].push_back(errors[i]);
      }
    }
    for (const auto& [group, errors] : groups) {
      table[group.second]["points"] = errors.size();
      table[group.second][stage] = {{"median", as_percent(median_of(errors))},
                                    {"mean", as_percent(std::reduce(errors.begin(), errors.end()) / errors.size())}};
    }
  }
  return table;
}

void describe_parameters(const std::vector<Parameter>& parameters, const Calibration& found, Json& result) {
  for (const char* key : {"fitted", "confirmed", "undetermined"}) result[key] = Json::array();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, unit, range] = parameters[i];
    if (!found.is_free[i]) {
      result[found.doubts[i] < kDeterminedDoubt ? "confirmed" : "undetermined"].push_back(name);
      continue;
    }
    result["fitted"].push_back({{"name", name},
                                {"unit", unit},
                                {"before", range.value},
                                {"value", found.values[i]},
                                {"range", {found.lows[i], found.highs[i]}},
                                {"meaning", default_constants().table().at(name).source}});
    const bool is_speed = name.ends_with("efficiency") || name.ends_with("rate");
    const bool is_slowest = is_speed ? found.values[i] <= range.low : unit == "us" && found.values[i] >= range.high;
    if (!is_slowest) continue;
    result["warnings"].push_back(
        name + " is as slow as is plausible; check the cluster's description, and try `gradwire diagnose`");
  }
}

Json describe_inputs(const Evidence& evidence, const std::vector<Case>& cases, const std::vector<Prediction>& before,
                     const std::vector<Prediction>& after, Json& warnings) {
  Json inputs = Json::array();
  for (size_t i = 0; i < cases.size(); ++i) {
    Json input = i < evidence.runs.size() ? describe_run(evidence.runs[i]) : Json{{"log", cases[i].id}};
    const double error = median_of(point_errors(cases[i], after[i]));
    input["points"] = cases[i].times.size();
    input["median_error_before"] = as_percent(median_of(point_errors(cases[i], before[i])));
    input["median_error_after"] = as_percent(error);
    inputs.push_back(std::move(input));
    if (error > kPoorFit) warnings.push_back(fmt::format("{}: the fit is still {:.0f}% off", cases[i].id, 100 * error));
  }
  return inputs;
}

}  // namespace

Json calibrate(const Json& request, const Workers& workers) {
  Fields fields(request, "");
  const Evidence evidence = read_evidence(fields);
  fields.finish();
  std::vector<Case> cases(evidence.runs.size());
  std::ranges::transform(evidence.runs, cases.begin(), &MeasuredRun::measured);
  cases.insert(cases.end(), evidence.cases.begin(), evidence.cases.end());

  Json cluster = (*evidence.scenario)["cluster"];
  const std::vector<Prediction> before = predict_or_refuse(cases, {}, workers);
  const std::vector<Parameter> parameters = calibration_parameters(before, cluster);
  const Calibration found = fit_calibration(parameters, cases, workers);

  Json warnings = evidence.warnings;
  Json result{
      {"inputs", describe_inputs(evidence, cases, before, predict_or_refuse(cases, found.changes, workers), warnings)},
      {"left_out", Json::object()}};
  const PointSplit split = split_points(cases);
  if (split.left_out.empty()) {
    warnings.push_back("there are too few points to leave some out, so nothing checks this fit");
  } else {
    result["left_out"] =
        left_out_errors(split.left_out, fit_calibration(parameters, split.fitted, workers).changes, workers);
  }
  result["warnings"] = std::move(warnings);
  describe_parameters(parameters, found, result);

  if (!found.changes.empty()) {
    merge_into(cluster, found.changes["cluster"]);
    const std::string earlier =
        cluster.value("source", Json()).is_string() ? cluster["source"].get<std::string>() + ". " : "";
    cluster["source"] =
        fmt::format("{}Constants fitted by gradwire calibrate to {} measured run(s)", earlier, cases.size());
  }
  result["cluster"] = std::move(cluster);
  return result;
}

}  // namespace gradwire
