#include "studies/measurements/points.h"

#include <algorithm>
#include <cmath>

#include "sim/error.h"

namespace gradwire {

Case with_points(const Case& whole, const std::vector<size_t>& indexes) {
  precondition(!whole.is_training(), "a case that is cut down has sizes or kernels");
  Case part = whole;
  part.sizes.clear();
  part.kernels.clear();
  part.times.clear();
  for (const size_t index : indexes) {
    if (whole.is_collective()) {
      part.sizes.push_back(whole.sizes.at(index));
    } else {
      part.kernels.push_back(whole.kernels.at(index));
    }
    part.times.push_back(whole.times.at(index));
  }
  return part;
}

std::vector<size_t> spread_indexes(size_t count, size_t most) {
  std::vector<size_t> indexes(std::min(count, most));
  for (size_t i = 0; i < indexes.size(); ++i) indexes[i] = (2 * i + 1) * count / (2 * indexes.size());
  return indexes;
}

Case thinned(const Case& whole, size_t per_band) {
  if (!whole.is_collective()) return whole;
  std::array<std::vector<size_t>, kSizeBands.size()> bands;
  for (size_t i = 0; i < whole.sizes.size(); ++i) bands.at(band_of(whole.sizes[i])).push_back(i);
  std::vector<size_t> kept;
  for (const std::vector<size_t>& band : bands) {
    for (const size_t index : spread_indexes(band.size(), per_band)) kept.push_back(band[index]);
  }
  return with_points(whole, kept);
}

double median_of(std::vector<double> values) {
  precondition(!values.empty(), "a median is of at least one value");
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

double rounded_percent(double share) { return std::round(1e4 * share) / 100; }

}  // namespace gradwire
