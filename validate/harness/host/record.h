#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace probe {

using Json = nlohmann::ordered_json;

// The members of two objects, in order.
Json joined(Json first, const Json& second);

// Whole numbers have no decimal point, and fractions keep six digits, which is more than any timer here resolves.
std::string one_line(const Json& value);

}  // namespace probe
