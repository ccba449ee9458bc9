#pragma once

#include "io/json.h"
#include "studies/explain.h"

namespace gradwire {

Json to_json(const Explanation& explanation);
std::string to_text(const Explanation& explanation);

}  // namespace gradwire
