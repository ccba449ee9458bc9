#include "workloads/training/run.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "workloads/training/schedule.h"

namespace gradwire {
namespace {

using Found = std::optional<LayoutRefusal>;

// Passes over a model chunk, in all stages. Each takes about a kilobyte to simulate.
constexpr int64_t kMostPasses = 2'000'000;
// A pass that gathers or reduces layer by layer takes about so many times as much.
constexpr int64_t kShardedPassCost = 8;
// Some thirty times the largest published batch.
constexpr double kMostBatchTokens = 2e9;

std::string nearest_divisors(int64_t number, int64_t wanted) {
  const std::vector<int> divisors = divisors_of(number, number);
  const auto above = std::ranges::upper_bound(divisors, wanted);
  return above == divisors.end() ? fmt::format("{}", divisors.back()) : fmt::format("{} or {}", above[-1], *above);
}

std::string nearest_multiples(int64_t unit, int64_t wanted) {
  const int64_t below = wanted / unit * unit;
  return below == 0 ? fmt::format("{}", unit) : fmt::format("{} or {}", below, below + unit);
}

Found unless_divides(const char* key, int64_t degree, int64_t number, const char* what) {
  if (number % degree == 0) return {};
  return LayoutRefusal{
      key, fmt::format("does not divide the {} {}; use {}", number, what, nearest_divisors(number, degree))};
}

Found block_list_refusal(const Layout& layout) {
  for (const auto& [key, degree] :
       {std::pair{"tp", layout.tp}, {"pp", layout.pp}, {"cp", layout.cp}, {"ep", layout.ep}}) {
    if (degree > 1) return LayoutRefusal{key, "only transformers can be split this way; use 1"};
  }
  return {};
}

Found heads_refusal(const Transformer& model, const TrainingRun& run) {
  const int tp = run.layout.tp;
  for (const auto* layers : {&model.decoder_layers, &model.mtp_layers}) {
    int64_t checked = 0;
    for (const TransformerLayer& layer : *layers) {
      const int64_t heads = head_count(layer.mixer);
      if (std::exchange(checked, heads) == heads) continue;
      if (Found refusal = unless_divides("tp", tp, heads, "attention heads")) return refusal;
      if (run.cp_method != ContextMethod::kAllToAll) continue;
      if (Found refusal =
              unless_divides("cp", run.layout.cp, heads / tp, "attention heads that cp_method all-to-all shares out"))
        return refusal;
    }
  }
  return {};
}

Found transformer_refusal(const TrainingRun& run, const Transformer& model) {
  const Layout& layout = run.layout;
  if (Found refusal = heads_refusal(model, run)) return refusal;
  if (Found refusal = unless_divides("cp", layout.cp, run.seq_len, "tokens of a sequence")) return refusal;
  if (1.0 * run.global_batch * run.seq_len > kMostBatchTokens) {
    return LayoutRefusal{
        "global_batch",
        fmt::format("it counts sequences, and so many hold over 2 billion tokens; if you meant tokens, use {}",
                    ceil_div(run.global_batch, run.seq_len))};
  }
  if (model.experts == 0 && layout.ep > 1) return LayoutRefusal{"ep", "the model has no experts; use 1"};
  if (Found refusal = unless_divides("ep", layout.ep, model.experts, "experts")) return refusal;
  // The embedding and the output layer may each have a virtual stage to themselves.
  const int layers = layer_count(run.model);
  const int most = layers + 2;
  if (layout.pp > most) return LayoutRefusal{"pp", fmt::format("the model has {} layers; use at most that", layers)};
  if (layout.vpp > most / layout.pp) {
    return LayoutRefusal{"vpp", fmt::format("{} layers cannot fill {} stages of so many chunks; use at most {}", layers,
                                            layout.pp, most / layout.pp)};
  }
  return {};
}

Found layers_per_stage_refusal(const TrainingRun& run) {
  const Layout& layout = run.layout;
  const std::vector<int>& layers = run.layers_per_stage;
  if (!layers.empty() && (std::ssize(layers) != layout.pp ||
                          std::reduce(layers.begin(), layers.end(), int64_t{0}) != layer_count(run.model))) {
    return LayoutRefusal{"layers_per_stage", fmt::format("give {} numbers, one for each stage, that add up to {}",
                                                         layout.pp, layer_count(run.model))};
  }
  return {};
}

Found expert_ranks_refusal(const TrainingRun& run) {
  const int ep = run.layout.ep;
  const int etp = run.layout.expert_tp();
  const int ranks = run.ranks_per_stage() / run.independent_sites();
  if (Found refusal = unless_divides("etp", etp, ranks, "GPUs of a pipeline stage")) return refusal;
  Found refusal =
      unless_divides("ep", ep, ranks / etp, etp == run.layout.tp ? "data-parallel ranks" : "ranks that etp leaves");
  if (refusal && ranks % ep == 0) refusal->advice += ", or set etp to 1, which keeps each expert whole";
  return refusal;
}

Found sites_refusal(const TrainingRun& run) {
  if (run.sites() == 1) return {};
  if (run.layout.across_sites == SiteSplit::kPipeline) {
    if (run.sync_every == 1) return {};
    return LayoutRefusal{"across_sites", "with sync_every, each site needs whole replicas; use data"};
  }
  if (std::ranges::min(run.site_gpus) != std::ranges::max(run.site_gpus)) {
    return LayoutRefusal{"gpus", fmt::format("sites that hold whole replicas need as many GPUs each, and these have {}",
                                             fmt::join(run.site_gpus, " and "))};
  }
  if (run.dp() % run.sites() == 0) return {};
  return LayoutRefusal{"across_sites", fmt::format("{} replicas do not divide among {} sites; change tp, pp or cp",
                                                   run.dp(), run.sites())};
}

Found data_refusal(const TrainingRun& run, const PipelineSchedule& schedule) {
  const Layout& layout = run.layout;
  const int64_t replica = int64_t{layout.tp} * layout.pp * layout.cp;
  if (run.gpus % replica != 0) {
    return LayoutRefusal{"gpus", fmt::format("not a multiple of tp {} x pp {} x cp {} = {}; use {}", layout.tp,
                                             layout.pp, layout.cp, replica, nearest_multiples(replica, run.gpus))};
  }
  if (Found refusal = sites_refusal(run)) return refusal;
  if (Found refusal = expert_count(run.model) > 0 ? expert_ranks_refusal(run) : std::nullopt) return refusal;
  if (Found refusal = unless_divides("shard_group", run.shards(), run.data_ranks(), "data-parallel ranks"))
    return refusal;
  const int64_t round = run.dp() * layout.micro_batch;
  if (run.global_batch % round != 0) {
    return LayoutRefusal{"global_batch",
                         fmt::format("dp is {} and micro_batch is {}, so it must be a multiple of {}; use {}", run.dp(),
                                     layout.micro_batch, round, nearest_multiples(round, run.global_batch))};
  }
  const int64_t most =
      kMostPasses / (int64_t{2} * schedule.virtual_stages()) / (run.shards_gradients() ? kShardedPassCost : 1);
  if (run.micro_batches() > most) {
    return LayoutRefusal{"global_batch",
                         fmt::format("makes {} micro-batches a step, above the limit of {} for this layout; it counts "
                                     "sequences, not tokens. Lower it, or raise micro_batch",
                                     run.micro_batches(), most)};
  }
  if (run.offload.parameters && !run.shards_parameters()) {
    return LayoutRefusal{"offload",
                         "params can leave the GPU only when layers are gathered as needed; use sharding zero3"};
  }
  return {};
}

}  // namespace

int TrainingRun::shards() const {
  if (layout.sharding == Sharding::kNone) return 1;
  return layout.shard_group > 0 ? layout.shard_group : data_ranks();
}

// The experts' state is shared among the same GPUs as the dense state, if they hold whole copies of the experts.
int TrainingRun::expert_shards() const {
  const int gpus_of_copy = layout.expert_tp() * layout.ep;
  const int sharing_gpus = shards() * layout.tp;
  return layout.sharding != Sharding::kNone && sharing_gpus % gpus_of_copy == 0 ? sharing_gpus / gpus_of_copy : 1;
}

std::optional<LayoutRefusal> layout_refusal(const TrainingRun& run) {
  const auto* transformer = std::get_if<Transformer>(&run.model);
  if (Found refusal = transformer ? transformer_refusal(run, *transformer) : block_list_refusal(run.layout))
    return refusal;
  if (Found refusal = stack_refusal(run)) return refusal;
  const auto schedule = schedule_of(run.layout);
  if (Found refusal = schedule->refusal(run)) return refusal;
  if (Found refusal = layers_per_stage_refusal(run)) return refusal;
  return data_refusal(run, *schedule);
}

std::vector<int> divisors_of(int64_t number, int64_t largest) {
  std::vector<int> divisors;
  for (int64_t low = 1; low * low <= number && low <= largest; ++low) {
    if (number % low != 0) continue;
    divisors.push_back(static_cast<int>(low));
    if (number / low != low && number / low <= largest) divisors.push_back(static_cast<int>(number / low));
  }
  std::ranges::sort(divisors);
  return divisors;
}

}  // namespace gradwire
