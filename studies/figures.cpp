#include "studies/figures.h"

#include <algorithm>
#include <cmath>

#include "scenario/intervals.h"

namespace gradwire {
namespace {

struct Rent {
  double nodes = 0;
  double per_hour = 0;  // Nothing where no price is known.
  double gpus = 0;
};

Rent rent_of(const Result& result) {
  if (result.has<TrainingResult>() && result.training().prices) {
    const HourlyPrices& prices = *result.training().prices;
    return {static_cast<double>(prices.nodes), prices.chosen.dollars,
            static_cast<double>(result.scenario.training().run.gpus)};
  }
  Rent rent;
  for (const NodeGroup& group : result.scenario.cluster.spec.groups) {
    rent.nodes += group.count;
    rent.gpus += group.count * group.node.gpus;
    rent.per_hour += group.count * group.price_per_node_hour.value_or(Dollars()).count();
  }
  return rent;
}

// Factors on a result's time, if its network is at each end of its interval. Where that was not simulated, the whole
// time is taken to be the network's, which can only overstate them.
Range network_error_of(const Result& result) {
  if (result.has<CollectiveResult>()) {
    const CollectivePoint& point = result.collective().largest();
    const double time = in_microseconds(point.time);
    return time > 0 ? Range{point.time_range_us.low / time, point.time_range_us.high / time} : Range{1, 1};
  }
  if (!result.has<TrainingResult>() || !result.training().step_by_network_error_s)
    return network_factors(result.scenario);
  const Range& steps = *result.training().step_by_network_error_s;
  return {steps.low / result.training().step_s, steps.high / result.training().step_s};
}

// Errors on one kind of network err together, and those on two kinds independently.
Range speedup_factors(const Result& result, const Result& baseline) {
  const Range own = network_error_of(result);
  const Range base = network_error_of(baseline);
  const ClusterSpec& one = result.scenario.cluster.spec;
  const ClusterSpec& other = baseline.scenario.cluster.spec;
  if (one.transport == other.transport && one.aggregation == other.aggregation) {
    const auto [low, high] = std::minmax({1.0, base.low / own.low, base.high / own.high});
    return {low, high};
  }
  return {std::exp(-std::hypot(std::log(base.low), std::log(own.high))),
          std::exp(std::hypot(std::log(base.high), std::log(own.low)))};
}

}  // namespace

double headline_seconds(const Result& result) {
  if (result.has<CollectiveResult>()) return in_microseconds(result.collective().largest().time) / 1e6;
  if (result.has<TrainingResult>()) return result.training().step_s;
  if (result.has<TraceResult>()) return result.trace().step_s;
  return in_seconds(std::ranges::max_element(result.tenants(), {}, &TenantResult::time_shared)->time_shared);
}

double work_seconds(const Result& result) {
  return result.has<TrainingResult>() ? 1 / result.training().tokens_per_s : std::max(1e-12, headline_seconds(result));
}

Figures figures_against(const Result& result, const Result& baseline) {
  Figures figures{.time_s = headline_seconds(result), .speedup = work_seconds(baseline) / work_seconds(result)};
  const Range factors = speedup_factors(result, baseline);
  figures.speedup_range = {figures.speedup * factors.low, figures.speedup * factors.high};
  const Rent base = rent_of(baseline);
  if (base.per_hour > 0) figures.break_even_usd_per_gpu_hour = figures.speedup * base.per_hour / rent_of(result).gpus;
  figures.break_even_premium = figures.speedup * base.nodes / rent_of(result).nodes - 1;
  if (base.per_hour > 0) figures.break_even_usd_per_node_hour = figures.break_even_premium * base.per_hour / base.nodes;
  if (result.has<CollectiveResult>()) figures.fabric_bytes = result.collective().largest().fabric_bytes;
  if (result.has<TraceResult>()) figures.fabric_bytes = result.trace().fabric_bytes;
  if (!result.has<TrainingResult>()) return figures;
  figures.fabric_bytes = result.training().fabric_bytes;
  figures.totals = result.training().totals;
  figures.fits = result.training().memory.fits();
  figures.layout = result.scenario.training().layout_choice();
  figures.dp = result.scenario.training().run.dp();
  return figures;
}

}  // namespace gradwire
