#pragma once

#include <string>
#include <vector>

#include "scenario/result.h"

namespace gradwire {

// Three digits and K, M, B or T: "175B".
std::string count_text(double count);
// "USD 1.31M".
std::string dollars_text(double dollars);
// Days, or hours or minutes if it is less than one.
std::string days_text(double days);
std::string seconds_text(double time_s);
std::string bytes_text(double bytes);
// "a, b and c".
std::string listed(const std::vector<std::string>& items);
// A key as words: "data parallel".
std::string spaced(std::string_view key);

// "takes 36.3 days and costs USD 1.36M", or as much of that as is known.
std::string time_and_cost(double step_s, const RunTotals& totals);
// "46.7 days (41.0 to 52.3)", and its cost if that is known.
std::string budget_text(const Budget& budget);
// The price that a training result was charged, with its units and its source. It needs one.
std::string price_text(const Result& result);
// How many layouts were simulated, and how much the others could still gain.
std::string search_text(const SearchCounts& counts);
// "Ring LL128".
std::string method_text(nccl::Method method);
// Such as "tp 8, pp 8, dp 8, micro-batch 1, zero1".
std::string layout_text(const Layout& layout, int dp);
// A cluster in one line; and that as a comment, with the parts of its fabric.
std::string cluster_text(const ClusterSpec& cluster);
std::string cluster_heading(const Cluster& cluster);

}  // namespace gradwire
