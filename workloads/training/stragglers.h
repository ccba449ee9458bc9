#pragma once

#include <cmath>
#include <numbers>

namespace gradwire {

// The mean of the largest of `count` standard normal draws: Blom's approximation, within 0.03 of the truth.
inline double expected_largest_draw(int count) {
  const double tail = 0.625 / (count + 0.25);
  double low = 0;
  double high = 8;
  for (int i = 0; i < 40; ++i) {
    const double middle = (low + high) / 2;
    (std::erfc(middle / std::numbers::sqrt2) / 2 > tail ? low : high) = middle;
  }
  return low;
}

}  // namespace gradwire
