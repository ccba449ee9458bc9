#include "sim/traffic_classes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace gradwire {
namespace {

constexpr int kMostRounds = 100;
constexpr double kTolerance = 1e-7;

// The level L at which sum(min(wanted, L * weight)) fills the capacity. Empty if all that is wanted fits.
std::optional<double> water_level(double capacity, std::span<const double> wanted, std::span<const double> weights) {
  std::vector<size_t> order(wanted.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t each) { return wanted[each] / weights[each]; });
  double weight_left = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const size_t each : order) {
    if (wanted[each] / weights[each] > capacity / weight_left) return capacity / weight_left;
    capacity -= wanted[each];
    weight_left -= weights[each];
  }
  return std::nullopt;
}

// Gives each class a quota of each resource, which is a resource of its own to a plain solver.
class Quotas {
 public:
  Quotas(std::span<const Demand> demands, std::span<const double> capacities, std::span<const double> weights)
      : capacities_(capacities), weights_(weights), quotas_(capacities.size() * weights.size()), used_(quotas_.size()) {
    const double all = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t quota = 0; quota < quotas_.size(); ++quota) {
      quotas_[quota] = capacities[quota / weights.size()] * weights[quota % weights.size()] / all;
      solver_.add_resource(quotas_[quota]);
    }
    uses_.reserve(demands.size());
    for (const Demand& demand : demands) {
      Uses& own = uses_.emplace_back(demand.uses.begin(), demand.uses.end());
      for (Use& use : own) use.resource = use.resource * weights.size() + demand.traffic_class;
      solver_.start(solver_.add({.uses = own, .weight = demand.weight}), demand.cap);
    }
  }

  void solve() {
    solver_.solve();
    std::ranges::fill(used_, 0);
    for (ActivityId id = 0; id < uses_.size(); ++id) {
      for (const Use& use : uses_[id]) used_[use.resource] += use.coefficient * solver_.rate(id);
    }
  }

  // A class that fills its quota is taken to want more, and one that does not to want what it uses.
  // Returns whether any quota moved.
  bool share_again() {
    bool has_moved = false;
    std::vector<double> wanted(weights_.size());
    for (size_t resource = 0; resource < capacities_.size(); ++resource) {
      const size_t first = resource * weights_.size();
      for (size_t each = 0; each < wanted.size(); ++each)
        wanted[each] =
            used_[first + each] < quotas_[first + each] * (1 - kTolerance) ? used_[first + each] : kUnlimited;
      const std::optional<double> level = water_level(capacities_[resource], wanted, weights_);
      for (size_t each = 0; level && each < wanted.size(); ++each) {
        const double quota = *level * weights_[each];
        if (std::abs(quota - quotas_[first + each]) <= kTolerance * quota) continue;
        solver_.set_capacity(first + each, quotas_[first + each] = quota);
        has_moved = true;
      }
    }
    return has_moved;
  }

  // Scaled down, should quotas that have not settled overfill a resource.
  std::vector<double> rates() const {
    double overload = 1;
    for (size_t resource = 0; resource < capacities_.size(); ++resource) {
      const auto used = std::span(used_).subspan(resource * weights_.size(), weights_.size());
      overload = std::max(overload, std::accumulate(used.begin(), used.end(), 0.0) / capacities_[resource]);
    }
    std::vector<double> rates(uses_.size());
    for (ActivityId id = 0; id < rates.size(); ++id) rates[id] = solver_.rate(id) / overload;
    return rates;
  }

 private:
  std::span<const double> capacities_;
  std::span<const double> weights_;
  std::vector<double> quotas_;  // By [resource * classes + class].
  std::vector<double> used_;
  std::vector<Uses> uses_;
  FairShare solver_;
};

}  // namespace

// Each class starts with the share that its weight guarantees, and what it leaves is handed on until nothing moves.
std::vector<double> rates_by_class(std::span<const Demand> demands, std::span<const double> capacities,
                                   std::span<const double> class_weights) {
  Quotas quotas(demands, capacities, class_weights);
  quotas.solve();
  for (int round = 0; round < kMostRounds && quotas.share_again(); ++round) quotas.solve();
  return quotas.rates();
}

}  // namespace gradwire
