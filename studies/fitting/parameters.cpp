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
  // By source and band, and then by case.
  std::map<std::pair<std::string, size_t>, std::map<std::string, int>> points;
  for (const Case& measured : cases) {
    for (size_t i = 0; i < measured.times.size(); ++i) ++points[{measured.source, band_at(measured, i)}][measured.id];
  }

  std::vector<ResidualBlock> blocks(cases.size());
  for (size_t c = 0; c < cases.size(); ++c) {
    const Case& measured = cases[c];
    for (size_t i = 0; i < measured.times.size(); ++i) {
      const size_t band = band_at(measured, i);
      const std::map<std::string, int>& in_band = points.at({measured.source, band});
      const double weight = sample_size / static_cast<double>(in_band.size()) / in_band.at(measured.id);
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
