#pragma once

#include <optional>

#include "scenario/result.h"

namespace gradwire {

// A step, the largest size of a collective, or the longest of several jobs.
double headline_seconds(const Result& result);

// Seconds for a given amount of work, by which two results are compared: layouts may differ in their batch.
double work_seconds(const Result& result);

// A result beside a baseline with the same workload.
struct Figures {
  double time_s = 0;
  double speedup = 1;
  std::optional<double> fabric_bytes;
  RunTotals totals;
  // At this much more for each node and hour than the baseline's price, the same work costs the same.
  double break_even_premium = 0;
  std::optional<double> break_even_usd_per_node_hour;
  // Of a training run.
  bool fits = true;
  std::optional<LayoutChoice> layout;
  int dp = 1;
};

Figures figures_against(const Result& result, const Result& baseline);

}  // namespace gradwire
