#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// What `simulate` returned, for a terminal, without its warnings.
std::string result_text(const Json& result);

// A resolved `cluster` in one line.
std::string cluster_text(const Json& cluster);

// A list of objects, with their keys as the header.
std::string records_csv(const Json& records);

}  // namespace gradwire
