#include "sim/resource.h"

#include <algorithm>
#include <tuple>

namespace gradwire {

void merge_repeats(Uses& uses) {
  // Ordering by coefficient too makes the rounding of each sum independent of the order of its terms.
  std::sort(uses.begin(), uses.end(), [](const Use& a, const Use& b) {
    return std::tie(a.resource, a.coefficient) < std::tie(b.resource, b.coefficient);
  });
  size_t kept = 0;
  for (const Use& use : uses) {
    if (kept > 0 && uses[kept - 1].resource == use.resource) {
      uses[kept - 1].coefficient += use.coefficient;
    } else {
      uses[kept++] = use;
    }
  }
  uses.resize(kept);
}

}  // namespace gradwire
