#include "host/record.h"

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

namespace probe {
namespace {

void round_numbers(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) round_numbers(item);
  }
  if (!value.is_number_float()) return;
  const double number = value;
  if (number == std::floor(number) && std::abs(number) < 1e18) {
    value = static_cast<int64_t>(number);
    return;
  }
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.6g", number);
  value = std::strtod(digits.data(), nullptr);
}

}  // namespace

Json joined(Json first, const Json& second) {
  first.update(second);
  return first;
}

std::string one_line(const Json& value) {
  Json rounded = value;
  round_numbers(rounded);
  // A variable or a message of NCCL's need not be UTF-8, and must not cost the run its output.
  return rounded.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace probe
