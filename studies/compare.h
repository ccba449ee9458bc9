#pragma once

#include "scenario/json.h"
#include "studies/parallel.h"

namespace gradwire {

// Runs one workload on several variants of its scenario, and sets each against the first. The request has `scenario`
// and `variants`, and optionally `seeds`, `spreads` and `simulations`; docs/compare.md describes them and the result.
Json compare(const Json& request, const Workers& workers = {});

}  // namespace gradwire
