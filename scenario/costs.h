#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "topologies/cluster.h"
#include "workloads/training/failures.h"

namespace gradwire {

struct TrainingRun;

inline constexpr double kSecondsPerDay = 86400;

enum class PriceBasis { kOnDemand, kReserved, kOwned };

// What it takes to buy a cluster and run it. Prices are in US dollars.
struct Ownership {
  double node_price = 0;
  double switch_price = 25000;
  double cable_price = 100;
  double optic_price = 600;
  double host_watts = 2500;  // Of a node, without its GPUs.
  double switch_watts = 1500;
  double pue = 1.3;
  double years = 4;
  double utilisation = 0.8;
  double spares = 0.05;  // As a share of the purchase.
  double price_per_kwh = 0.1;
};

// What a whole run has beyond its steps: its length, its failures and the ways to pay for it.
struct RunTerms {
  std::optional<double> tokens;
  std::optional<Failures> failures;
  double checkpoint_interval = 0;  // Seconds, if there are failures.
  std::optional<double> reserved_price_per_node_hour;
  std::optional<Ownership> owned;
  bool is_tuned = false;            // The software is as described, so a budget allows nothing for ordinary settings.
  std::optional<PriceBasis> basis;  // Without one, the last that has a price.

  double goodput() const { return failures ? failures->goodput(checkpoint_interval) : 1; }
};

// The pause in which all nodes write the 32-bit weights and the optimizer's state at once.
double checkpoint_seconds(const TrainingRun& run, size_t nodes, Rate node_storage_rate);

// US dollars an hour for the nodes that a run holds.
struct HourlyPrices {
  struct Offer {
    PriceBasis basis;
    double dollars;
  };
  struct OwnedParts {
    double nodes;
    double network;
    double spares;
    double power;
  };

  int nodes = 0;
  std::vector<Offer> offers;
  Offer chosen{};
  std::optional<OwnedParts> owned_parts;
};

// Empty if no price is known.
std::optional<HourlyPrices> hourly_prices(const RunTerms& terms, const Cluster& cluster, const std::vector<int>& nodes);

// A whole run, or a part of one. Failures are included.
struct RunTotals {
  std::optional<double> days;     // Empty without `tokens`,
  std::optional<double> dollars;  // and this also without a price.
};

RunTotals run_totals(const RunTerms& terms, double steps, double step_seconds,
                     const std::optional<HourlyPrices>& prices);

inline double dollars_over(double days, double dollars_per_hour) { return days * 24 * dollars_per_hour; }

}  // namespace gradwire
