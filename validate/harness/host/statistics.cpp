#include "host/statistics.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace probe {

Timing Timing::of(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  const size_t n = seconds.size();
  return {(seconds[(n - 1) / 2] + seconds[n / 2]) / 2, seconds.front(), seconds.back()};
}

Json Timing::json() const { return {{"time_us", median_s * 1e6}, {"min_us", min_s * 1e6}, {"max_us", max_s * 1e6}}; }

}  // namespace probe
