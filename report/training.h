#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// A result that has `training`, on one screen.
std::string training_text(const Json& result);

// Such as "tp 8, pp 8, dp 8, micro-batch 1, zero1", from the layout keys of `training` and "dp".
std::string layout_text(const Json& layout);

// Three digits and K, M, B or T: "175B".
std::string count_text(double count);
// "USD 1.31M".
std::string dollars_text(double dollars);
// Days, or hours or minutes if it is less than one.
std::string days_text(double days);

}  // namespace gradwire
