#pragma once

#include <optional>
#include <string>
#include <vector>

#include "studies/launch_settings.h"
#include "studies/layout_search.h"
#include "studies/plan_request.h"

namespace gradwire {

// The chance of meeting a deadline that a plan looks for.
inline constexpr double kLikelyOnTime = 0.9;

struct PlanOption {
  PlanSite site;
  Result result;
  std::optional<LaunchSettings> launch;
  std::optional<double> on_time;  // With a deadline, the chance that its budget meets it.
  bool is_within_limits = false;
  bool is_on_frontier = false;  // No other is both faster and cheaper.

  const TrainingResult& training() const { return result.training(); }
  const TrainingWorkload& workload() const { return result.scenario.training(); }
  bool is_likely_on_time() const { return on_time.value_or(1) >= kLikelyOnTime; }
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
  double most_days = kUnlimited;
  double most_dollars = kUnlimited;
  // Best first. Those that may well miss the deadline come next to last, and those that miss a limit last.
  std::vector<PlanOption> options;
  std::vector<Dropped> dropped;
  SearchCounts search;
  Warnings warnings;

  // The price of a GPU-hour at which an option would cost what the first does. Empty unless the first has a cost.
  std::optional<double> break_even_price(const PlanOption& option) const;
  // Null if no option is within the limits.
  const PlanOption* best() const {
    return !options.empty() && options.front().is_within_limits ? &options.front() : nullptr;
  }
};

// Searches the layouts of a training run on several clusters and sizes, and ranks them.
Plan plan(const PlanRequest& request, const Workers& workers = {});

}  // namespace gradwire
