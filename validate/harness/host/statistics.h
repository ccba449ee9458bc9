#pragma once

#include <algorithm>
#include <vector>

#include "host/json.h"

namespace probe {

// Repeated timings of one thing.
struct Timing {
  double median_s, min_s, max_s;

  static Timing of(std::vector<double> seconds) {
    std::sort(seconds.begin(), seconds.end());
    const size_t n = seconds.size();
    return {(seconds[(n - 1) / 2] + seconds[n / 2]) / 2, seconds.front(), seconds.back()};
  }

  Json::Object json() const { return {{"time_us", median_s * 1e6}, {"min_us", min_s * 1e6}, {"max_us", max_s * 1e6}}; }
};

}  // namespace probe
