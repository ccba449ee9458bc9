#pragma once

#include "io/json.h"
#include "scenario/result.h"

namespace gradwire {

// The built-in measurements of a result's collective on the same kind and number of nodes:
// [{"name", "points": [[bytes, seconds, bus bandwidth in GB/s]]}].
Json published_runs(const Result& result);

}  // namespace gradwire
