#pragma once

#include <string>

#include "io/json.h"
#include "studies/calibrate.h"

namespace gradwire {

Json to_json(const Calibration& calibration);
std::string to_text(const Calibration& calibration);

}  // namespace gradwire
