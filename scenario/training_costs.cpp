#include "scenario/training_costs.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

constexpr double kSecondsPerDay = 86400;
constexpr double kHoursPerYear = 8766;
constexpr Range kPrices{0, 1e9};
constexpr double kLeastGoodput = 1e-4;

}  // namespace

RunCosts::RunCosts(Fields& training, const TrainingRun& run, const std::vector<GpuId>& gpus, const Context& context) {
  for (const GpuId gpu : gpus) {
    if (nodes_.empty() || nodes_.back() != context.cluster.node_of(gpu)) nodes_.push_back(context.cluster.node_of(gpu));
  }
  if (training.has("tokens")) steps_ = training.number("tokens", {1, 1e20}) / run.seq_len / run.global_batch;
  if (training.has("failures")) read_failures(training.object("failures"), run);
  read_prices(training, context);
}

void RunCosts::read_failures(Fields& fields, const TrainingRun& run) {
  Failures failures;
  failures.mean_time_between = fields.seconds("node_mtbf", {1, 1e12}) / nodes_.size();
  failures.restart = fields.seconds("restart", {0, 1e7}, 600);
  // The 32-bit weights and the optimizer's state, written by all nodes at once.
  const double bytes = parameter_count(run.model) * (run.optimizer == Optimizer::kAdam ? 12 : 8);
  const double writing = bytes / nodes_.size() / fields.rate("node_storage_rate", gigabytes_per_second(1)).count();
  failures.checkpoint = fields.seconds("checkpoint", {1e-3, 1e7}, std::clamp(writing, 1e-3, 1e7));
  checkpoint_interval_ =
      fields.has("checkpoint_interval") ? fields.seconds("checkpoint_interval", {1e-3, 1e9}) : failures.best_interval();
  if (!(failures.goodput(checkpoint_interval_) > kLeastGoodput)) {
    fields.fail("node_mtbf", fmt::format("one of the {} nodes then fails every {:.3g} s, so the run would never end; "
                                         "raise it, or shorten restart, checkpoint or checkpoint_interval",
                                         nodes_.size(), failures.mean_time_between));
  }
  failures_ = failures;
}

void RunCosts::read_owned(Fields& fields, const Cluster& cluster) {
  const double nodes = nodes_.size();
  const double share_of_fabric = nodes / cluster.node_count();
  const FabricParts parts = cluster.fabric().parts();
  const double servers = nodes * fields.number("node_price", kPrices);
  double network = parts.switches * fields.number("switch_price", kPrices, 25000);
  network += parts.cables * fields.number("cable_price", kPrices, 100);
  network += parts.optics * fields.number("optic_price", kPrices, 600);
  network *= share_of_fabric;

  double watts = nodes * fields.number("host_watts", {0, 1e6}, 2500);
  watts += share_of_fabric * parts.switches * fields.number("switch_watts", {0, 1e6}, 1500);
  for (const int node : nodes_) watts += cluster.node(node).spec().gpus * cluster.node(node).spec().gpu.watts;
  const double kilowatts = watts / 1000 * fields.number("pue", {1, 5}, 1.3);

  // The purchase is spread over the hours in which the cluster does useful work.
  const double life = kHoursPerYear * fields.number("years", {0.1, 30}, 4);
  const double hours = life * fields.number("utilisation", {0.01, 1}, 0.8);
  owned_parts_ = {{"nodes", servers / hours},
                  {"network", network / hours},
                  {"spares", (servers + network) * fields.number("spares", {0, 1}, 0.05) / hours},
                  {"power", kilowatts * fields.number("price_per_kwh", {0, 100}, 0.1)}};
  double total = 0;
  for (const HourlyCost& part : owned_parts_) total += part.dollars;
  ways_to_pay_.push_back({"owned", total});
}

void RunCosts::read_prices(Fields& training, const Context& context) {
  const auto price_of = [&](int node) {
    return context.cluster.spec().groups[context.cluster.group_of(node)].price_per_node_hour;
  };
  if (std::ranges::all_of(nodes_, [&](int node) { return price_of(node).has_value(); })) {
    double total = 0;
    for (const int node : nodes_) total += price_of(node).value_or(Dollars()).count();
    ways_to_pay_.push_back({"on-demand", total});
  }
  if (training.has("reserved")) {
    ways_to_pay_.push_back(
        {"reserved", nodes_.size() * training.object("reserved").number("price_per_node_hour", kPrices)});
  }
  if (training.has("owned")) read_owned(training.object("owned"), context.cluster);

  if (!training.has("pricing")) {
    if (!ways_to_pay_.empty()) chosen_ = ways_to_pay_.back();
    return;
  }
  const Names names{"on-demand", "reserved", "owned"};
  const std::string& name = names[training.choice<size_t>("pricing", names)];
  const auto found = std::ranges::find(ways_to_pay_, name, &HourlyCost::name);
  if (found == ways_to_pay_.end()) {
    training.fail("pricing", fmt::format("no such price is known; give {}",
                                         name == names[0] ? "cluster.price_per_node_hour" : "training." + name));
  }
  chosen_ = *found;
}

std::optional<double> RunCosts::days(double step_seconds) const {
  if (!steps_) return {};
  return *steps_ * step_seconds / kSecondsPerDay / (failures_ ? failures_->goodput(checkpoint_interval_) : 1);
}

std::optional<double> RunCosts::dollars(double step_seconds) const {
  const std::optional<double> length = days(step_seconds);
  return length && chosen_ ? std::optional(*length * 24 * chosen_->dollars) : std::nullopt;
}

void RunCosts::report(double step_seconds, Json& result) const {
  const std::optional<double> length = days(step_seconds);
  if (length) result["days"] = *length;
  if (const std::optional<double> cost = dollars(step_seconds)) result["cost_usd"] = *cost;
  if (chosen_) {
    Json pricing{{"basis", chosen_->name}, {"nodes", nodes_.size()}};
    for (const auto& [name, hourly] : ways_to_pay_) {
      pricing["usd_per_hour"][name] = hourly;
      if (length) pricing["cost_usd"][name] = *length * 24 * hourly;
    }
    for (const auto& [name, hourly] : owned_parts_) pricing["owned_usd_per_hour"][name] = hourly;
    result["pricing"] = std::move(pricing);
  }
  if (!failures_) return;
  result["failures"] = {{"goodput", failures_->goodput(checkpoint_interval_)},
                        {"mtbf_s", failures_->mean_time_between},
                        {"checkpoint_s", failures_->checkpoint},
                        {"checkpoint_interval_s", checkpoint_interval_},
                        {"best_checkpoint_interval_s", failures_->best_interval()}};
  if (length) result["failures"]["expected"] = *length * kSecondsPerDay / failures_->mean_time_between;
}

}  // namespace gradwire
