#pragma once

#include <memory>
#include <optional>

#include "io/json.h"
#include "scenario/simulate.h"
#include "studies/layout_search.h"

namespace gradwire {

// A scenario as it is written, with a layout written in.
struct LaidOut {
  std::shared_ptr<const Json> scenario;
  std::optional<SearchCounts> search;  // If one training run's layout was chosen.
  Warnings warnings;                   // Of the searches.
  std::shared_ptr<Memo> memo;          // What a search simulated, which includes its winner.
};

// Chooses every layout key that the scenario leaves out.
LaidOut with_best_layout(const Json& scenario, const Workers& workers = {}, const SearchEffort& effort = {});

// A training scenario that says nothing of its layout gets the best one. Any other is returned as it is, so that a
// scenario which gives some layout keys has the usual defaults for the rest.
LaidOut with_missing_layout(const Json& scenario, const Workers& workers = {});

// Reads and simulates it. The result says how far the search went.
Result simulate(const LaidOut& laid_out, const Outputs& outputs = {});

}  // namespace gradwire
