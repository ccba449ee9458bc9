#pragma once

#include <optional>

#include "scenario/result.h"
#include "studies/spread_scan.h"

namespace gradwire {

// A step, the largest size of a collective, or the longest of several jobs.
double headline_seconds(const Result& result);

// Seconds for a given amount of work, by which two results are compared: layouts may differ in their batch.
double work_seconds(const Result& result);

// A result beside a baseline with the same workload.
struct Figures {
  double time_s = 0;
  double speedup = 1;
  Range speedup_range{1, 1};  // An 80% interval, from our error on the two networks.
  std::optional<double> fabric_bytes;
  RunTotals totals;
  // At this much more for each node and hour than the baseline's price, the same work costs the same.
  double break_even_premium = 0;
  std::optional<double> break_even_usd_per_node_hour;
  std::optional<double> break_even_usd_per_gpu_hour;  // The whole price, not the premium.
  // Of a training run.
  bool fits = true;
  std::optional<LayoutChoice> layout;
  int dp = 1;

  // Whether the difference is more than a tie, and survives that error.
  bool is_really_faster() const { return speedup > 1 + kTiedShare && speedup_range.low > 1; }
  bool is_really_slower() const { return speedup < 1 / (1 + kTiedShare) && speedup_range.high < 1; }
};

Figures figures_against(const Result& result, const Result& baseline);

}  // namespace gradwire
