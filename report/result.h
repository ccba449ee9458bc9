#pragma once

#include <string>

#include "scenario/context.h"
#include "scenario/json.h"

namespace gradwire {

// What `simulate` returned, for a terminal, without its warnings.
std::string result_text(const Json& result);

// The result without its `links` and `timeline`, unless `kept` asks for them.
Json without_extras(const Json& result, const Outputs& kept);

// A resolved `cluster` in one line.
std::string cluster_text(const Json& cluster);

// A list of objects, with their keys as the header.
std::string records_csv(const Json& records);

}  // namespace gradwire
