#include "io/terms_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/names.h"

namespace gradwire {
namespace {

constexpr Range kPrices{0, 1e9};
constexpr double kLeastGoodput = 1e-4;

void read_failures(Fields& fields, const TrainingRun& run, size_t nodes, RunTerms& terms) {
  Failures& failures = terms.failures.emplace();
  failures.mean_time_between = fields.seconds("node_mtbf", {1, 1e12}) / nodes;
  failures.restart = fields.seconds("restart", {0, 1e7}, 600);
  const Rate storage = fields.rate("node_storage_rate", gigabytes_per_second(1));
  failures.checkpoint = fields.seconds("checkpoint", {1e-3, 1e7}, checkpoint_seconds(run, nodes, storage));
  terms.checkpoint_interval =
      fields.has("checkpoint_interval") ? fields.seconds("checkpoint_interval", {1e-3, 1e9}) : failures.best_interval();
  if (!(terms.goodput() > kLeastGoodput)) {
    fields.fail("node_mtbf", fmt::format("one of the {} nodes then fails every {:.3g} s, so the run would never end; "
                                         "raise it, or shorten restart, checkpoint or checkpoint_interval",
                                         nodes, failures.mean_time_between));
  }
}

Ownership read_ownership(Fields& fields) {
  const Ownership usual;
  return {.node_price = fields.number("node_price", kPrices),
          .switch_price = fields.number("switch_price", kPrices, usual.switch_price),
          .cable_price = fields.number("cable_price", kPrices, usual.cable_price),
          .optic_price = fields.number("optic_price", kPrices, usual.optic_price),
          .host_watts = fields.number("host_watts", {0, 1e6}, usual.host_watts),
          .switch_watts = fields.number("switch_watts", {0, 1e6}, usual.switch_watts),
          .pue = fields.number("pue", {1, 5}, usual.pue),
          .years = fields.number("years", {0.1, 30}, usual.years),
          .utilisation = fields.number("utilisation", {0.01, 1}, usual.utilisation),
          .spares = fields.number("spares", {0, 1}, usual.spares),
          .price_per_kwh = fields.number("price_per_kwh", {0, 100}, usual.price_per_kwh)};
}

PriceBasis read_basis(Fields& training, const std::vector<const NodeGroup*>& nodes) {
  const auto basis = read_choice<PriceBasis>(training, "pricing");
  const auto has_price = [](const NodeGroup* group) { return group->price_per_node_hour.has_value(); };
  const bool is_rented = basis == PriceBasis::kOnDemand;
  if (is_rented ? std::ranges::all_of(nodes, has_price) : training.has(spelling(basis))) return basis;
  training.fail("pricing", "no such price is known; give " +
                               (is_rented ? "cluster.price_per_node_hour" : "training." + spelling(basis)));
}

}  // namespace

RunTerms read_terms(Fields& training, const TrainingRun& run, const std::vector<const NodeGroup*>& nodes) {
  RunTerms terms;
  if (training.has("tokens")) terms.tokens = training.number("tokens", {1, 1e20});
  if (terms.tokens || training.has("tuned"))
    terms.is_tuned = training.boolean("tuned", training.has("software") || training.has("software_year"));
  if (training.has("failures")) read_failures(training.object("failures"), run, nodes.size(), terms);
  if (training.has("reserved"))
    terms.reserved_price_per_node_hour = training.object("reserved").number("price_per_node_hour", kPrices);
  if (training.has("owned")) terms.owned = read_ownership(training.object("owned"));
  if (training.has("pricing")) terms.basis = read_basis(training, nodes);
  return terms;
}

}  // namespace gradwire
