#pragma once

#include <span>
#include <vector>

#include "sim/resource.h"

namespace gradwire {

// Whether a resource can serve its peak load, with all its users at their caps. If so, it never sets a rate.
inline bool is_slack(double peak_load, double capacity) { return peak_load <= capacity * (1 + 1e-9); }

// Something that may run. Those of one owner are listed together, and never run at once.
struct PossibleActivity {
  Uses* uses;  // Each resource at most once.
  double cap;
  int owner;
};

// Takes from the activities every resource that can never set a rate: one that could serve all its owners at their
// caps, and one that is never fuller than a certain other. Max-min rates stay the same, and are quicker to find.
void drop_redundant_resources(std::span<const PossibleActivity> activities, std::span<const double> capacities);

}  // namespace gradwire
