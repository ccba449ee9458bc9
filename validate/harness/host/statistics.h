#pragma once

#include <vector>

#include "host/record.h"

namespace probe {

// Repeated timings of one thing.
struct Timing {
  double median_s, min_s, max_s;

  static Timing of(std::vector<double> seconds);
  Json json() const;
};

}  // namespace probe
