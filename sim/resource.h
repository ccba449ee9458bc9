#pragma once

#include <cstdint>
#include <vector>

namespace gradwire {

using ResourceId = uint32_t;

// An activity that moves at rate x takes coefficient * x of the resource's capacity.
struct Use {
  ResourceId resource = 0;
  double coefficient = 1;

  bool operator==(const Use&) const = default;
};

using Uses = std::vector<Use>;

// Sorts by resource and adds up the uses of each.
void merge_repeats(Uses& uses);

}  // namespace gradwire
