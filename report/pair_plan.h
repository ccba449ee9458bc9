#pragma once

#include <string>

#include "io/json.h"
#include "studies/diagnosis/pair_plan.h"

namespace gradwire {

Json to_json(const PairPlan& plan);
// A shell script for Slurm.
std::string to_text(const PairPlan& plan);

}  // namespace gradwire
