#pragma once

#include "validate/cases.h"
#include "validate/least_squares.h"

namespace gradwire {

// A constant that a fit may vary.
struct Parameter {
  std::string name;
  std::string unit;
  Unknown range;
};

// Throws std::out_of_range if there is no such constant.
Parameter constant_parameter(const std::string& name);

// The keys of a scenario that give the parameters these values.
Json scenario_changes(const std::vector<Parameter>& parameters, const std::vector<double>& values);

// Three significant digits, and still inside the parameter's range.
std::vector<double> rounded_values(const std::vector<Parameter>& parameters, std::vector<double> values);

// A fit of parameters to timed cases, each with the prediction that says which constants it reads. In each size band,
// a source's cases together are worth `worth` independent measurements.
// A collective's error counts in proportion, and no longer squared, beyond `corner` times its band's noise.
RobustFit fit_to_cases(const std::vector<Parameter>& parameters, const std::vector<Case>& cases,
                       const std::vector<Prediction>& predictions, double worth, const Workers& workers,
                       double corner = 1);

}  // namespace gradwire
