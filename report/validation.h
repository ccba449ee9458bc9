#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// Each takes the result of the function in validate/ that it is named after.
std::string validation_text(const Json& result);
std::string refit_text(const Json& result);
std::string calibration_text(const Json& result);
std::string diagnosis_text(const Json& result);
// A shell script for Slurm, from the result of plan_pairs.
std::string pair_plan_script(const Json& plan);

}  // namespace gradwire
