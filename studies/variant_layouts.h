#pragma once

#include <vector>

#include "studies/compare_request.h"
#include "studies/layout_search.h"

namespace gradwire {

// The best layout of each variant of a training run. Each is searched alone, and then tried with the others' winners,
// so that no variant loses only because its own search was less lucky.
std::vector<ChosenLayout> best_layouts(const ComparisonRequest& request, const Workers& workers);

// The written scenario with that layout, but for the keys that it gives itself.
Json with_layout_where_open(const Json& scenario, const LayoutChoice& choice);

}  // namespace gradwire
