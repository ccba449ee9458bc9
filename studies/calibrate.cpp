#include "studies/calibrate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "io/names.h"
#include "sim/error.h"
#include "sim/memo.h"
#include "studies/fitting/parameters.h"
#include "studies/fitting/slowdowns.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

constexpr size_t kCalibrationSizesPerBand = 9;
constexpr size_t kMostFreed = 8;
constexpr size_t kFewestPointsToSplit = 6;
// Sizes of one band of one run share most of their error. Training steps and kernels are one band each.
constexpr double kSampleSizeOfARun = 6;
// The cost is about twice a log-likelihood, so this asks for two standard deviations.
constexpr double kGainToFree = 4;
constexpr double kDeterminedRatio = 0.5;  // Of the posterior's standard deviation to the prior's.
// A limit just behind the present one, such as a port behind its PCIe slot, has no slope nearby.
constexpr double kFirstDifferenceStep = 0.2;
constexpr double kPoorFit = 0.15;
constexpr double kStepNoise = 0.04;

// One cluster may be further out than the typical one that a constant's range describes.
Parameter calibration_parameter(const std::string& name, const Constants& own) {
  Parameter parameter = constant_parameter(name);
  Unknown& range = parameter.range;
  range.value = own.at(name).value;
  const bool is_share = parameter.unit.starts_with("share") || parameter.unit == "ratio";
  if (!is_share || name.ends_with("efficiency")) range.low /= 2;
  if (!is_share) range.high *= 2;
  range.low = std::min(range.low, range.value);
  range.high = std::max(range.high, range.value);
  return parameter;
}

std::vector<Parameter> calibration_parameters(const std::vector<Prediction>& predictions, const Constants& own) {
  std::vector<Parameter> parameters;
  for (const std::string& name : constants_read_by(predictions)) {
    const Constant& constant = default_constants().at(name);
    // Constants in MiB decide whether a run fits, not how long it takes.
    if (constant.status != "datasheet" && constant.low < constant.high && constant.unit != "MiB")
      parameters.push_back(calibration_parameter(name, own));
  }
  return parameters;
}

std::vector<Prediction> predict_or_refuse(const std::vector<Case>& cases, const ConstantValues& constants,
                                          const Workers& workers) {
  std::vector<Prediction> predictions = predict_all(with_constants(cases, constants), workers);
  for (size_t i = 0; i < cases.size(); ++i) {
    if (const auto& failure = predictions[i].failure) throw InputError(*failure).within(cases[i].id);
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
    if (!indexes[0].empty()) split.fitted.push_back(one.is_training() ? one : with_points(one, indexes[0]));
    if (!indexes[1].empty()) split.left_out.push_back(one.is_training() ? one : with_points(one, indexes[1]));
  }
  return count < kFewestPointsToSplit ? PointSplit{} : split;
}

// Of the parameters not yet tried, the one that promises the least cost once free, if that is below `to_beat`.
std::optional<size_t> most_helpful(RobustFit& fit, const std::vector<bool>& was_tried, double to_beat) {
  std::optional<size_t> best;
  for (size_t i = 0; i < was_tried.size(); ++i) {
    if (was_tried[i]) continue;
    fit.set_fixed(i, false);
    const double cost = fit.reachable_cost();
    fit.set_fixed(i, true);
    if (cost >= to_beat) continue;
    to_beat = cost;
    best = i;
  }
  return best;
}

// Forward selection: frees one parameter at a time, the one that helps most, until none helps enough. Returns which are
// free. All the slopes take a simulation each, so they are renewed only when the old ones have no more to offer.
std::vector<bool> select_forward(RobustFit& fit, size_t count) {
  std::vector<bool> is_free(count);
  std::vector<bool> was_tried(count);
  for (size_t i = 0; i < count; ++i) fit.set_fixed(i, true);
  for (size_t freed = 0; freed < kMostFreed;) {
    const double to_beat = fit.reachable_cost() - kGainToFree;
    const std::optional<size_t> best = most_helpful(fit, was_tried, to_beat);
    if (!best) {
      if (fit.is_linearised() || to_beat <= 0) break;
      fit.linearise();
      continue;
    }
    fit.set_fixed(*best, false);
    if (!fit.is_linearised()) fit.linearise_free();
    const double before = fit.values()[*best];
    was_tried[*best] = fit.reachable_cost() < to_beat;
    if (was_tried[*best]) fit.improve(6);
    // The slope may have promised what the model then refused.
    is_free[*best] = fit.values()[*best] != before;
    fit.set_fixed(*best, !is_free[*best]);
    if (!is_free[*best]) continue;
    ++freed;
    fit.linearise_free();
  }
  for (int round = 0; round < 3 && fit.improve(4); ++round) fit.linearise_free();
  return is_free;
}

// By parameter.
struct Estimates {
  std::vector<bool> is_free;
  std::vector<double> values;
  std::vector<double> lows;
  std::vector<double> highs;
  std::vector<double> deviation_ratios;
  ConstantValues fitted;  // The free ones.
};

// Many constants belong to one of NCCL's methods, so their slopes need only the sizes that use it.
std::vector<Case> split_by_method(const std::vector<Case>& cases, const Workers& workers) {
  const std::vector<Prediction> predictions = predict_or_refuse(cases, {}, workers);
  std::vector<Case> parts;
  for (size_t c = 0; c < cases.size(); ++c) {
    std::map<nccl::Method, std::vector<size_t>> points;
    for (size_t i = 0; i < predictions[c].methods.size(); ++i) points[predictions[c].methods[i]].push_back(i);
    if (points.empty()) parts.push_back(cases[c]);
    for (const auto& [method, indexes] : points) parts.push_back(with_points(cases[c], indexes));
  }
  return parts;
}

RobustFit unmoved_fit(const std::vector<Parameter>& parameters, std::vector<Case> cases, const Workers& workers) {
  for (Case& one : cases) one = thinned(one, kCalibrationSizesPerBand);
  const std::vector<Case> parts = split_by_method(cases, workers);
  return fit_to_cases(parameters, parts, predict_or_refuse(parts, {}, workers), kSampleSizeOfARun, workers,
                      /*loss_scale=*/1, kFirstDifferenceStep);
}

ConstantValues free_values(const std::vector<Parameter>& parameters, const RobustFit& fit,
                           const std::vector<bool>& is_free) {
  const std::vector<double> values = rounded_values(parameters, fit.values());
  ConstantValues fitted;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (is_free[i]) fitted[parameters[i].name] = values[i];
  }
  return fitted;
}

ConstantValues fitted_values(const std::vector<Parameter>& parameters, const std::vector<Case>& cases,
                             const Workers& workers) {
  RobustFit fit = unmoved_fit(parameters, cases, workers);
  const std::vector<bool> is_free = select_forward(fit, parameters.size());
  return free_values(parameters, fit, is_free);
}

Estimates estimate(const std::vector<Parameter>& parameters, const std::vector<Case>& cases, const Workers& workers) {
  RobustFit fit = unmoved_fit(parameters, cases, workers);
  const std::vector<bool> is_free = select_forward(fit, parameters.size());
  // The ranges depend on the fixed parameters' slopes too.
  if (!fit.is_linearised()) fit.linearise();
  return {.is_free = is_free,
          .values = rounded_values(parameters, fit.values()),
          .lows = rounded_values(parameters, fit.values_shifted(-1)),
          .highs = rounded_values(parameters, fit.values_shifted(1)),
          .deviation_ratios = fit.posterior_deviation_ratios(),
          .fitted = free_values(parameters, fit, is_free)};
}

std::vector<double> point_errors(const Case& measured, const Prediction& predicted) {
  std::vector<double> errors(measured.times.size());
  for (size_t i = 0; i < errors.size(); ++i) errors[i] = std::abs(predicted.times[i] / measured.times[i] - 1);
  return errors;
}

// A place in the order of groups, and a name. Size bands come first.
using PointGroup = std::pair<size_t, std::string>;

PointGroup group_of_point(const Case& measured, size_t index) {
  if (measured.is_training()) return {kSizeBands.size(), "steps"};
  if (!measured.is_collective())
    return {kSizeBands.size(), std::holds_alternative<Gemm>(measured.kernels[index]) ? "GEMMs" : "memory"};
  const size_t band = band_of(measured.sizes[index]);
  return {band, kSizeBands.at(band).name};
}

std::map<PointGroup, std::vector<double>> errors_by_group(const std::vector<Case>& cases,
                                                          const ConstantValues& constants, const Workers& workers) {
  const std::vector<Prediction> predictions = predict_or_refuse(cases, constants, workers);
  std::map<PointGroup, std::vector<double>> groups;
  for (size_t c = 0; c < cases.size(); ++c) {
    const std::vector<double> errors = point_errors(cases[c], predictions[c]);
    for (size_t i = 0; i < errors.size(); ++i) groups[group_of_point(cases[c], i)].push_back(errors[i]);
  }
  return groups;
}

Calibration::Errors median_and_mean(const std::vector<double>& errors) {
  return {rounded_percent(median_of(errors)),
          rounded_percent(std::reduce(errors.begin(), errors.end()) / errors.size())};
}

void add_holdout_errors(const std::vector<Parameter>& parameters, const std::vector<Case>& cases,
                        const Workers& workers, Calibration& result) {
  const PointSplit split = split_points(cases);
  if (split.left_out.empty()) {
    result.warnings.push_back(
        {Warning::Code::kUnvalidated, "there are too few points to leave some out, so nothing checks this fit"});
    return;
  }
  const auto after = errors_by_group(split.left_out, fitted_values(parameters, split.fitted, workers), workers);
  for (const auto& [group, before] : errors_by_group(split.left_out, {}, workers))
    result.left_out.push_back({group.second, before.size(), median_and_mean(before), median_and_mean(after.at(group))});
}

void add_parameters(const std::vector<Parameter>& parameters, const Estimates& found, Calibration& result) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, unit, range] = parameters[i];
    if (!found.is_free[i]) {
      (found.deviation_ratios[i] < kDeterminedRatio ? result.confirmed : result.undetermined).push_back(name);
      continue;
    }
    result.fitted.push_back({name,
                             unit,
                             range.value,
                             found.values[i],
                             {found.lows[i], found.highs[i]},
                             std::string(default_constants().at(name).source)});
    const bool is_speed = name.ends_with("efficiency") || name.ends_with("rate");
    const bool is_slowest = is_speed ? found.values[i] <= range.low : unit == "us" && found.values[i] >= range.high;
    if (!is_slowest) continue;
    result.warnings.push_back(
        {Warning::Code::kFinding,
         name + " is as slow as is plausible; check the cluster's description, and try `gradwire diagnose`"});
  }
}

// The evidence's runs are the first of the cases.
void add_inputs(const Evidence& evidence, const std::vector<Case>& cases, const std::vector<Prediction>& before,
                const std::vector<Prediction>& after, Calibration& result) {
  for (size_t i = 0; i < cases.size(); ++i) {
    const double error = median_of(point_errors(cases[i], after[i]));
    result.inputs.push_back({.id = cases[i].id,
                             .shape = i < evidence.runs.size() ? std::optional(evidence.runs[i].shape) : std::nullopt,
                             .points = cases[i].times.size(),
                             .median_error_before = rounded_percent(median_of(point_errors(cases[i], before[i]))),
                             .median_error_after = rounded_percent(error)});
    if (error > kPoorFit)
      result.warnings.push_back(
          {Warning::Code::kFinding, fmt::format("{}: the fit is still {:.0f}% off", cases[i].id, 100 * error)});
  }
}

// The geometric mean of the predicted times over the measured ones.
double mean_excess(const std::vector<Case>& steps, const ConstantValues& constants, const Workers& workers) {
  const std::vector<Prediction> predictions = predict_or_refuse(steps, constants, workers);
  double sum = 0;
  for (size_t i = 0; i < steps.size(); ++i) sum += std::log(predictions[i].times.front() / steps[i].times.front());
  return std::exp(sum / static_cast<double>(steps.size()));
}

bool fits_as_well(const std::vector<Case>& cases, const ConstantValues& constants, const Calibration& result,
                  const Workers& workers) {
  const std::vector<Prediction> predictions = predict_or_refuse(cases, constants, workers);
  for (size_t i = 0; i < cases.size(); ++i) {
    if (cases[i].times.empty()) continue;
    if (median_of(point_errors(cases[i], predictions[i])) > result.inputs[i].median_error_after / 100 + kStepNoise)
      return false;
  }
  return true;
}

// A step's time does not say which part was slow. From what the other measurements fit, each part in turn is blamed for
// all that the steps lack, and is kept if every measurement then fits about as well as before.
void add_alternatives(const std::vector<Parameter>& parameters, const std::vector<Case>& cases,
                      const ConstantValues& fitted, Constants own, const Workers& workers, Calibration& result) {
  std::vector<Case> steps;
  std::vector<Case> others;
  for (const Case& one : cases) {
    if (!one.times.empty()) (one.is_training() ? steps : others).push_back(one);
  }
  if (steps.empty()) return;
  ConstantValues base = others.empty() ? ConstantValues() : fitted_values(parameters, others, workers);
  for (const auto& entry : fitted) base.emplace(entry.first, own.at(entry.first).value);
  for (const auto& [name, value] : base) own.set(name, value);
  const double excess = mean_excess(steps, base, workers);
  if (excess > 1 - kStepNoise) return;
  const std::set<std::string> read = constants_read_by(predict_or_refuse(steps, base, workers));
  for (const Slowdown part : {Slowdown::kKernels, Slowdown::kLaunches, Slowdown::kStalls, Slowdown::kNetwork}) {
    const auto slowed = [&](double factor) {
      ConstantValues values = slowed_constants(part, factor, own, read);
      values.insert(base.begin(), base.end());
      return values;
    };
    const auto factor =
        factor_that_explains(part, excess, [&](double tried) { return mean_excess(steps, slowed(tried), workers); });
    if (factor && fits_as_well(cases, slowed(*factor), result, workers))
      result.alternatives.push_back({spelling(part), slowed(*factor)});
  }
  if (result.alternatives.empty()) return;
  result.warnings.push_back(
      {Warning::Code::kUnvalidated,
       "the steps do not show which part is slow, so later intervals span every explanation that fits; add "
       "a log of nccl-tests, the probe's kernels, or a step at another size"});
}

// Those of an earlier calibration are of other data.
Json without_alternatives(Json cluster) {
  cluster.erase("alternatives");
  return cluster;
}

Json calibrated_cluster(Json written, const ConstantValues& fitted,
                        const std::vector<AlternativeConstants>& alternatives, size_t runs) {
  for (const auto& [name, values] : alternatives)
    written["alternatives"].push_back({{"name", name}, {"constants", values}});
  if (fitted.empty()) return written;
  merge_into(written, {{"constants", fitted}});
  const std::string earlier =
      written.value("source", Json()).is_string() ? written["source"].get<std::string>() + ". " : "";
  written["source"] = fmt::format("{}Constants fitted by gradwire calibrate to {} measured run(s)", earlier, runs);
  return written;
}

Calibration calibrate_to(const Evidence& evidence, const Workers& workers) {
  std::vector<Case> cases(evidence.runs.size());
  std::ranges::transform(evidence.runs, cases.begin(), &MeasuredRun::measured);
  cases.insert(cases.end(), evidence.cases.begin(), evidence.cases.end());
  for (Case& one : cases) {
    Json scenario = *one.scenario;
    scenario["cluster"] = without_alternatives(scenario["cluster"]);
    one.scenario = std::make_shared<Json>(std::move(scenario));
  }

  const Json& cluster = (*evidence.scenario)["cluster"];
  const std::vector<Prediction> before = predict_or_refuse(cases, {}, workers);
  const std::vector<Parameter> parameters = calibration_parameters(before, cluster_of(cluster).constants);
  const Estimates found = estimate(parameters, cases, workers);

  Calibration result{.warnings = evidence.warnings};
  add_inputs(evidence, cases, before, predict_or_refuse(cases, found.fitted, workers), result);
  add_holdout_errors(parameters, cases, workers, result);
  add_parameters(parameters, found, result);
  add_alternatives(parameters, cases, found.fitted, cluster_of(cluster).constants, workers, result);
  if (cluster.contains("alternatives") && result.alternatives.empty())
    result.warnings.push_back(
        {Warning::Code::kAdjusted,
         "the cluster's earlier alternatives are dropped, though its constants may rest on the same "
         "doubt; calibrate from the start with all the measurements together"});
  result.cluster = std::make_shared<Json>(
      calibrated_cluster(without_alternatives(cluster), found.fitted, result.alternatives, cases.size()));
  return result;
}

}  // namespace

CalibrationRequest read_calibration_request(const Json& written) {
  Fields fields(written, "");
  CalibrationRequest request{read_evidence(fields)};
  fields.finish();
  return request;
}

Calibration calibrate(const CalibrationRequest& request, const Workers& workers) {
  Memo memo;
  return calibrate_to(request.evidence, workers.sharing(memo));
}

}  // namespace gradwire
