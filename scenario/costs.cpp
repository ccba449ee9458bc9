#include "scenario/costs.h"

#include <algorithm>

#include "sim/error.h"
#include "workloads/training/run.h"

namespace gradwire {
namespace {

constexpr double kHoursPerYear = 8766;

std::optional<double> on_demand_price(const Cluster& cluster, const std::vector<int>& nodes) {
  double total = 0;
  for (const int node : nodes) {
    const std::optional<Dollars>& price = cluster.spec().groups[cluster.group_of(node)].price_per_node_hour;
    if (!price) return {};
    total += price->count();
  }
  return total;
}

// The run bears its nodes' share of the fabric. The purchase is spread over the hours of useful work.
HourlyPrices::OwnedParts cost_of_owning(const Ownership& owned, const Cluster& cluster, const std::vector<int>& nodes) {
  const double count = nodes.size();
  const double share_of_fabric = count / cluster.node_count();
  const FabricParts parts = cluster.fabric().parts();
  const double servers = count * owned.node_price;
  const double network = share_of_fabric * (parts.switches * owned.switch_price + parts.cables * owned.cable_price +
                                            parts.optics * owned.optic_price);
  double watts = count * owned.host_watts + share_of_fabric * parts.switches * owned.switch_watts;
  for (const int node : nodes) watts += cluster.node(node).spec().gpus * cluster.node(node).spec().gpu.watts;
  const double hours = kHoursPerYear * owned.years * owned.utilisation;
  return {.nodes = servers / hours,
          .network = network / hours,
          .spares = (servers + network) * owned.spares / hours,
          .power = watts / 1000 * owned.pue * owned.price_per_kwh};
}

}  // namespace

double checkpoint_seconds(const TrainingRun& run, size_t nodes, Rate node_storage_rate) {
  const double bytes = parameter_count(run.model) * (run.optimizer == Optimizer::kAdam ? 12 : 8);
  return std::clamp(bytes / nodes / node_storage_rate.count(), 1e-3, 1e7);
}

std::optional<HourlyPrices> hourly_prices(const RunTerms& terms, const Cluster& cluster,
                                          const std::vector<int>& nodes) {
  HourlyPrices prices{.nodes = static_cast<int>(nodes.size())};
  if (const std::optional<double> rent = on_demand_price(cluster, nodes))
    prices.offers.push_back({PriceBasis::kOnDemand, *rent});
  if (terms.reserved_price_per_node_hour)
    prices.offers.push_back({PriceBasis::kReserved, prices.nodes * *terms.reserved_price_per_node_hour});
  if (terms.owned) {
    const HourlyPrices::OwnedParts& parts = prices.owned_parts.emplace(cost_of_owning(*terms.owned, cluster, nodes));
    prices.offers.push_back({PriceBasis::kOwned, parts.nodes + parts.network + parts.spares + parts.power});
  }
  if (prices.offers.empty()) return {};
  const PriceBasis basis = terms.basis.value_or(prices.offers.back().basis);
  const auto chosen = std::ranges::find(prices.offers, basis, &HourlyPrices::Offer::basis);
  precondition(chosen != prices.offers.end(), "the chosen way to pay has a price");
  prices.chosen = *chosen;
  return prices;
}

RunTotals run_totals(const RunTerms& terms, double steps, double step_seconds,
                     const std::optional<HourlyPrices>& prices) {
  if (!terms.tokens) return {};
  const double days = steps * step_seconds / kSecondsPerDay / terms.goodput();
  return {days, prices ? std::optional(dollars_over(days, prices->chosen.dollars)) : std::nullopt};
}

}  // namespace gradwire
