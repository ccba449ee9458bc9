#pragma once

#include <utility>
#include <vector>

#include "io/import/cases.h"

namespace gradwire {

// The timed training cases of one source, two by two, that differ in one setting alone: an overlap, compiling, the
// precision, the sharding or the network. A decision rests on such a ratio more than on either time.
std::vector<std::pair<size_t, size_t>> pairs_of(const std::vector<Case>& cases);

}  // namespace gradwire
