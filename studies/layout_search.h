#pragma once

#include <vector>

#include "scenario/result.h"
#include "studies/parallel.h"

namespace gradwire {

struct SearchCounts {
  size_t candidates = 0;
  size_t fitting = 0;
  size_t simulated = 0;
  bool is_exhaustive = true;  // Bounds ruled out all that were not simulated.
};

struct LayoutSearch {
  std::vector<Result> fastest;  // Best first. Each has the scenario with its layout.
  SearchCounts counts;
};

// Tries values for the layout keys that a training scenario leaves out, and returns the `wanted` fastest layouts that
// fit in memory. If none fits, the one that comes nearest.
LayoutSearch search_layouts(const Scenario& scenario, size_t wanted, size_t most_simulations,
                            const Workers& workers = {});

// The fastest, from a search of the usual length that passes over gains below 1%.
LayoutChoice best_layout(const Scenario& scenario, const Workers& workers = {});

// How many layouts that simulates at most. Small runs are quick to simulate, and their bounds are loose.
size_t usual_simulations(int64_t gpus);

}  // namespace gradwire
