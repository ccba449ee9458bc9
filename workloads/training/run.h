#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "workloads/training/model.h"
#include "workloads/training/software.h"

namespace gradwire {

enum class Sharding { kNone, kZero1, kZero2, kZero3, kHybrid };
enum class Recompute { kNone, kSelective, kFull };
enum class Schedule { kOneForwardOneBackward, kZeroBubble, kDualPipe, kDualPipeV };
// How attention sees the rest of the sequence: keys and values go round a ring or are gathered, or an all-to-all
// trades tokens for heads, as in DeepSpeed Ulysses.
enum class ContextMethod { kRing, kAllGather, kAllToAll };
// What takes tokens to their experts and back.
enum class Dispatcher { kAllToAll, kDeepEp, kHybridEp };

// What the long links between sites carry: each site holds some stages of every replica, or some whole replicas.
enum class SiteSplit { kPipeline, kData };

// How a run is spread over its GPUs. Ranks count through tensor, context, data and pipeline parallelism, in that order.
// For the routed experts, a stage's ranks count afresh: through their own tensor, expert and data parallelism.
struct Layout {
  int tp = 1;
  int pp = 1;
  int vpp = 1;  // Model chunks on each pipeline stage.
  int cp = 1;
  int ep = 1;
  int etp = 0;  // The experts' tensor degree; 0 for `tp`.
  int64_t micro_batch = 1;
  Sharding sharding = Sharding::kNone;
  int shard_group = 0;  // Ranks that share one copy; 0 for all that hold the same weights.
  Recompute recompute = Recompute::kNone;
  bool sequence_parallel = false;
  Schedule schedule = Schedule::kOneForwardOneBackward;
  SiteSplit across_sites = SiteSplit::kPipeline;

  int expert_tp() const { return etp > 0 ? etp : tp; }
  bool operator==(const Layout&) const = default;
};

struct TrainingRun : TrainingStack {
  Model model;
  int gpus = 1;
  int64_t seq_len = 1;
  int64_t global_batch = 1;
  Layout layout;
  ContextMethod cp_method = ContextMethod::kRing;
  Dispatcher dispatcher = Dispatcher::kAllToAll;
  bool fused_permute = true;  // Tokens are sorted for their experts in one kernel.
  bool embeddings_count_as_layers = false;
  std::vector<int> layers_per_stage;  // Empty to share them out.
  bool balance = true;                // Faster GPUs take more layers or more of the batch.
  double expert_load_spread = 0;      // Relative standard deviation of the tokens that an expert gets.
  double jitter = 0;
  int nvlink_domain_gpus = 8;  // Those that the run has in one, or those of a node, if that is more.
  std::vector<int> site_gpus;  // Those that it has at each site, if it is at several.
  int sync_every = 1;          // Steps for which each site trains on its own, as in DiLoCo.

  int sites() const { return std::max(1, static_cast<int>(site_gpus.size())); }
  // Parts of the run that do not exchange gradients.
  int independent_sites() const { return sync_every > 1 ? sites() : 1; }

  int dp() const { return gpus / (layout.tp * layout.pp * layout.cp); }
  int ranks_per_stage() const { return gpus / layout.pp; }
  int64_t micro_batches() const { return global_batch / (dp() * layout.micro_batch); }
  // Ranks that hold the same dense weights, and how many of them share one copy of the dense and the expert state.
  int data_ranks() const { return std::max(1, dp() / independent_sites()) * layout.cp; }
  int shards() const;
  int expert_shards() const;
  // Ranks of a stage that hold the same expert weights.
  int expert_data_ranks() const { return ranks_per_stage() / independent_sites() / (layout.expert_tp() * layout.ep); }
  bool shards_gradients() const { return layout.sharding >= Sharding::kZero2; }
  bool shards_parameters() const { return layout.sharding >= Sharding::kZero3; }

  // Whether `selective` repeats this module. Megatron's default is unfused attention; where that is fused, it is what
  // costs little to make again.
  bool recomputes(bool RecomputedModules::*module) const {
    const RecomputedModules usual{
        .core_attn = !fused_attention, .layernorm = fused_attention, .moe_act = fused_attention};
    return layout.recompute == Recompute::kSelective && recompute_modules.value_or(usual).*module;
  }

  // Whether GEMMs are cut up so that each overlaps its own tensor-parallel collective.
  bool pipelines_tensor_collectives() const {
    return software.overlap_tensor == TensorOverlap::kFull && layout.sequence_parallel && layout.tp > 1;
  }
};

// Why the run cannot be laid out so, with the nearest values that would do. The functions above need it to pass.
std::optional<LayoutRefusal> layout_refusal(const TrainingRun& run);

std::vector<int> divisors_of(int64_t number, int64_t largest);

}  // namespace gradwire
