#pragma once

#include "scenario/json.h"
#include "studies/parallel.h"

namespace gradwire {

// The training scenario with the layout keys that it leaves out (tp, pp, vpp, cp, ep, micro_batch, sharding, recompute,
// sequence_parallel) set to the fastest that fit in memory. If none fits, to those that come nearest.
Json with_best_layout(const Json& scenario, const Workers& workers = {});

// How many layouts that simulates at most. Small runs are quick to simulate, and their bounds are loose.
size_t usual_simulations(int64_t gpus);

// The search behind it. Returns {"results": what `simulate` gave for the `wanted` fastest layouts, best first, each
// with "layout_keys" to merge into `training`; "candidates", "fitting", "simulated": counts; "is_exhaustive": whether
// bounds ruled out all those not simulated}.
Json search_layouts(const Json& scenario, size_t wanted, size_t most_simulations, const Workers& workers = {});

}  // namespace gradwire
