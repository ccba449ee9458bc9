#pragma once

#include <string>

#include "io/json.h"
#include "studies/measurements/run_shape.h"

namespace gradwire {

// How calibrations and diagnoses name a run of a collective.
Json run_json(const std::string& log, const RunShape& shape);
std::string shape_text(const RunShape& shape);

}  // namespace gradwire
