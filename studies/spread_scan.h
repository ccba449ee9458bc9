#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gradwire {

// How the variants of a comparison fare as TCP flows grow unequal.
struct SpreadScan {
  // Each list is by variant.
  struct Point {
    double flow_spread = 0;
    std::vector<double> time_s;
    std::vector<double> speedup;
  };
  // Where a variant that was clearly ahead of another falls clearly behind it.
  struct Flip {
    double flow_spread = 0;
    size_t faster_below = 0;
    size_t faster_above = 0;
  };

  int64_t seeds = 1;
  bool unluckiest = false;  // Every connection was given the flows of the unluckiest.
  std::vector<Point> points;
  std::vector<Flip> flips;
};

// Variants that differ by less than this are not ranked against each other.
inline constexpr double kTiedShare = 0.005;

// `seconds[variant][spread]` is the time for the same work at each of the rising `spreads`.
std::vector<SpreadScan::Flip> find_flips(const std::vector<double>& spreads,
                                         const std::vector<std::vector<double>>& seconds);

}  // namespace gradwire
