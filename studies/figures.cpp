#include "studies/figures.h"

#include <algorithm>

namespace gradwire {
namespace {

struct Rent {
  double nodes = 0;
  double per_hour = 0;  // Nothing where no price is known.
};

Rent rent_of(const Result& result) {
  if (result.has<TrainingResult>() && result.training().prices) {
    const HourlyPrices& prices = *result.training().prices;
    return {static_cast<double>(prices.nodes), prices.chosen.dollars};
  }
  Rent rent;
  for (const NodeGroup& group : result.scenario.cluster.spec.groups) {
    rent.nodes += group.count;
    rent.per_hour += group.count * group.price_per_node_hour.value_or(Dollars()).count();
  }
  return rent;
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
  const Rent base = rent_of(baseline);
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
