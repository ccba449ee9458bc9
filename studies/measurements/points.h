#pragma once

#include <array>
#include <vector>

#include "io/import/cases.h"

namespace gradwire {

// Choosing among the measured points of a case, and summing them up.

struct SizeBand {
  const char* name;
  double below;  // Bytes.
  double noise;  // About how far apart two runs on the same kind of machine are, as a share of their time.
};
inline constexpr std::array kSizeBands{SizeBand{"small", 0x1p20, 0.15}, SizeBand{"medium", 0x1p26, 0.12},
                                       SizeBand{"large", 0x1p63, 0.04}};
inline constexpr size_t kLargeBand = kSizeBands.size() - 1;
size_t band_of(double bytes);

// The case with only those of its sizes or kernels whose indexes are listed.
Case with_points(const Case& whole, const std::vector<size_t>& indexes);
// At most `per_band` sizes from each band, evenly spread.
Case thinned(const Case& whole, size_t per_band);
// At most `most` indexes below `count`, evenly spread.
std::vector<size_t> spread_indexes(size_t count, size_t most);

double median_of(std::vector<double> values);
// To two decimals.
double rounded_percent(double share);

}  // namespace gradwire
