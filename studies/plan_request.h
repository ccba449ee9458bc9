#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"
#include "sim/units.h"

namespace gradwire {

enum class Objective { kDollars, kDays };

// A cluster at one size.
struct PlanSite {
  std::string cluster;
  int64_t gpus = 0;
  std::shared_ptr<const Json> scenario;  // As a user would write it; it may be one that cannot be read.
  int64_t gpus_per_node = 8;
  // There is a deadline and no size, so `gpus` is only where the search for the smallest that meets it starts.
  bool seeks_size = false;

  PlanSite at_size(int64_t size) const;
};

struct PlanRequest {
  std::vector<PlanSite> sites;
  std::optional<Objective> objective;
  double most_days = kUnlimited;
  double most_dollars = kUnlimited;
  size_t top = 1;                     // Layouts to list for each site.
  std::optional<size_t> simulations;  // The most for each site.
};

// The request has `scenario`, and optionally `clusters`, `gpus`, `objective`, `deadline`, `budget`, `top` and
// `simulations`.
PlanRequest read_plan_request(const Json& written);

}  // namespace gradwire
