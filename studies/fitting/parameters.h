#pragma once

#include "studies/fitting/least_squares.h"
#include "studies/measurements/prediction.h"

namespace gradwire {

// A constant that a fit may vary.
struct Parameter {
  std::string name;
  std::string unit;
  Unknown range;
};

// Throws std::out_of_range if there is no such constant.
Parameter constant_parameter(const std::string& name);

ConstantValues values_by_name(const std::vector<Parameter>& parameters, const std::vector<double>& values);

// Three significant digits, and still inside the parameter's range.
std::vector<double> rounded_values(const std::vector<Parameter>& parameters, std::vector<double> values);

// A fit of parameters to timed cases, each with the prediction that says which constants it reads. In each size band,
// a source's cases together have the effective sample size `sample_size`, and those with one id count as one.
// A collective's error counts in proportion, and no longer squared, beyond `loss_scale` times its band's noise.
RobustFit fit_to_cases(const std::vector<Parameter>& parameters, const std::vector<Case>& cases,
                       const std::vector<Prediction>& predictions, double sample_size, const Workers& workers,
                       double loss_scale = 1, double first_difference_step = RobustFit::kUsualDifferenceStep);

}  // namespace gradwire
