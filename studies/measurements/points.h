#pragma once

#include <array>
#include <vector>

#include "io/import/cases.h"
#include "scenario/validated_errors.h"

namespace gradwire {

// Choosing among the measured points of a case, and summing them up.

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
