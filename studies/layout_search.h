#pragma once

#include <optional>
#include <vector>

#include "scenario/result.h"
#include "studies/parallel.h"

namespace gradwire {

struct SearchEffort {
  size_t wanted = 1;  // How many of the fastest layouts to return.
  // With a number, the search goes on until bounds rule out the rest, or until it has simulated so many. Without, it
  // also stops once no other layout is likely to be faster.
  std::optional<size_t> simulations;
};

struct LayoutSearch {
  std::vector<Result> fastest;  // Best first. Each has the scenario with its layout.
  SearchCounts counts;
  size_t only_screened = 0;  // Of those counted as simulated, the ones that a quicker simulation ruled out.
};

// Tries values for the layout keys that a training scenario leaves out, and returns the fastest layouts that fit in
// memory. If none fits, the one that comes nearest.
LayoutSearch search_layouts(const Scenario& scenario, const SearchEffort& effort = {}, const Workers& workers = {});

struct ChosenLayout {
  LayoutChoice choice;
  SearchCounts counts;
};

// The fastest. It simulates nothing if there is no choice, and never uses the packet engine.
ChosenLayout best_layout(const Scenario& scenario, const SearchEffort& effort = {}, const Workers& workers = {});

// Says so if the search stopped while a better layout was still likely.
Warnings caveats_of(const SearchCounts& counts);

// The same on `flow` if it is on `packet`, which would take minutes for each layout tried.
Scenario for_searching(const Scenario& scenario);

}  // namespace gradwire
