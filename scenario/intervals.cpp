#include "scenario/intervals.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/transport/transports.h"

namespace gradwire {
namespace {

constexpr int kLargestValidatedRun = 3072;
constexpr double kWidening = 1.75;

std::vector<std::string> extrapolations(const TrainingRun& run, const Placement& placement, const Cluster& cluster) {
  const ClusterSpec& spec = cluster.spec();
  const bool uses_fabric = cluster.island_of(placement.gpus.front()) != cluster.island_of(placement.gpus.back());
  const bool has_cards = std::ranges::any_of(placement.stages, [](const Stage& stage) { return stage.gpu->is_card; });

  std::vector<std::string> reasons;
  const auto note = [&](bool applies, const char* reason) {
    if (applies) reasons.emplace_back(reason);
  };
  note(run.gpus > kLargestValidatedRun, "so many GPUs");
  note(has_cards, "PCIe cards");
  note(placement.is_balanced, "mixed GPUs");
  note(uses_fabric && !is_verbs(spec.transport), "this transport");
  note(uses_fabric && (spec.fabric.oversubscription > 1 || spec.fabric.routing == Routing::kEcmp),
       "ECMP or oversubscription");
  note(uses_fabric && spec.aggregation != Aggregation::kNone, "in-network aggregation");
  note(!spec.faults.empty(), "faults");
  note(expert_count(run.model) > 8, "more than 8 experts");
  note(!is_transformer(run.model) && !has_batch_norm(run.model), "this kind of model");
  note(run.precision > Precision::kFp8, "block-scaled precision");
  note(run.offload.any(), "offload");
  note(run.layout.schedule == Schedule::kZeroBubble, "the zero-bubble schedule");
  return reasons;
}

}  // namespace

Range step_time_factors(const TrainingRun& run, const Placement& placement, const Context& context) {
  const Range factors = context.scenario.errors.step;
  const std::vector<std::string> reasons = extrapolations(run, placement, context.cluster);
  if (reasons.empty()) return factors;
  context.warnings.push_back(
      {Warning::Code::kWidenedInterval,
       fmt::format("the 80% interval is widened by judgement, as no validated run has: {}", fmt::join(reasons, "; "))});
  return {std::pow(factors.low, kWidening), std::pow(factors.high, kWidening)};
}

}  // namespace gradwire
