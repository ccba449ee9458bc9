#pragma once

#include <optional>
#include <string>
#include <vector>

#include "studies/launch_settings.h"
#include "studies/layout_search.h"
#include "studies/plan_request.h"

namespace gradwire {

struct PlanOption {
  PlanSite site;
  Result result;
  std::optional<LaunchSettings> launch;
  bool is_within_limits = false;
  bool is_on_frontier = false;  // No other is both faster and cheaper.

  const TrainingResult& training() const { return result.training(); }
  const TrainingWorkload& workload() const { return result.scenario.training(); }
  // Endless where they are not known.
  double days() const { return training().totals.days.value_or(kUnlimited); }
  double dollars() const { return training().totals.dollars.value_or(kUnlimited); }
};

struct Plan {
  struct Dropped {
    PlanSite site;
    std::string reason;
  };

  Objective objective = Objective::kDays;
  std::vector<PlanOption> options;  // Best first, with those that miss a limit last.
  std::vector<Dropped> dropped;
  SearchCounts search;
  Warnings warnings;

  // Null if no option is within the limits.
  const PlanOption* best() const {
    return !options.empty() && options.front().is_within_limits ? &options.front() : nullptr;
  }
};

// Searches the layouts of a training run on several clusters and sizes, and ranks them.
Plan plan(const PlanRequest& request, const Workers& workers = {});

}  // namespace gradwire
