#include "studies/fitting/parameters.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "io/catalog.h"
#include "sim/error.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

constexpr double kComputeNoise = 0.03;

// Training steps and kernels are a band of their own.
size_t band_at(const Case& measured, size_t index) {
  return measured.is_collective() ? band_of(measured.sizes[index]) : kSizeBands.size();
}

std::map<size_t, int> points_by_band(const Case& measured) {
  std::map<size_t, int> counts;
  for (size_t i = 0; i < measured.times.size(); ++i) ++counts[band_at(measured, i)];
  return counts;
}

}  // namespace

Parameter constant_parameter(const std::string& name) {
  const Constant& constant = default_constants().at(name);
  return {name, std::string(constant.unit), {constant.value, constant.low, constant.high}};
}

ConstantValues values_by_name(const std::vector<Parameter>& parameters, const std::vector<double>& values) {
  precondition(values.size() == parameters.size(), "each parameter has a value");
  ConstantValues named;
  for (size_t i = 0; i < parameters.size(); ++i) named[parameters[i].name] = values[i];
  return named;
}

std::vector<double> rounded_values(const std::vector<Parameter>& parameters, std::vector<double> values) {
  for (size_t i = 0; i < values.size(); ++i)
    values[i] =
        std::clamp(std::stod(fmt::format("{:.3g}", values[i])), parameters[i].range.low, parameters[i].range.high);
  return values;
}

RobustFit fit_to_cases(const std::vector<Parameter>& parameters, const std::vector<Case>& cases,
                       const std::vector<Prediction>& predictions, double sample_size, const Workers& workers,
                       double loss_scale, double first_difference_step) {
  precondition(predictions.size() == cases.size(), "each case has a prediction");
  std::map<std::pair<std::string, size_t>, int> cases_in_band;
  for (const Case& measured : cases) {
    for (const auto& entry : points_by_band(measured)) ++cases_in_band[{measured.source, entry.first}];
  }

  std::vector<ResidualBlock> blocks(cases.size());
  for (size_t c = 0; c < cases.size(); ++c) {
    const Case& measured = cases[c];
    const std::map<size_t, int> points = points_by_band(measured);
    for (size_t i = 0; i < measured.times.size(); ++i) {
      const size_t band = band_at(measured, i);
      const double weight = sample_size / cases_in_band[{measured.source, band}] / points.at(band);
      blocks[c].observations.push_back(
          measured.is_collective()
              ? Observation{measured.times[i], loss_scale * kSizeBands.at(band).noise, loss_scale * weight}
              : Observation{measured.times[i], kComputeNoise, weight});
    }
    for (size_t p = 0; p < parameters.size(); ++p) {
      if (predictions[c].constants.contains(parameters[p].name)) blocks[c].unknowns.push_back(p);
    }
    blocks[c].predict = [measured, parameters, memo = workers.memo](const std::vector<double>& values) {
      return predict(with_constants(measured, values_by_name(parameters, values)), memo).times;
    };
  }
  std::vector<Unknown> unknowns(parameters.size());
  std::ranges::transform(parameters, unknowns.begin(), &Parameter::range);
  return {std::move(unknowns), std::move(blocks), workers, first_difference_step};
}

}  // namespace gradwire
