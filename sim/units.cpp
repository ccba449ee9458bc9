#include "sim/units.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "sim/error.h"

namespace gradwire {

void throw_out_of_range() {
  throw InputError(
      "a time above 53 days or a size above 4 EiB came up within one step or collective; check the units of sizes "
      "and rates");
}

std::string to_string(Bytes bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  double value = bytes.real();
  size_t unit = 0;
  for (; std::abs(value) >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.4g} {}", value, kUnits[unit]);
}

std::string to_string(Duration duration) {
  const double value = in_seconds(duration);
  if (value >= 1000) return fmt::format("{:.0f} s", value);
  if (value >= 1) return fmt::format("{:.4g} s", value);
  if (value >= 1e-3) return fmt::format("{:.4g} ms", value * 1e3);
  return fmt::format("{:.4g} us", value * 1e6);
}

}  // namespace gradwire
