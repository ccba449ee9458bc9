#include "studies/launch_settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/names.h"
#include "workloads/training/expert_overlap.h"

namespace gradwire {
namespace {

class LaunchFlags {
 public:
  explicit LaunchFlags(const Result& result)
      : run_(result.scenario.training().run),
        layout_(run_.layout),
        software_(run_.software),
        chunk_layers_(result.training().layers_per_chunk) {}

  std::vector<std::string> megatron() {
    add_degree("--tensor-model-parallel-size", layout_.tp);
    add_if(layout_.sequence_parallel, "--sequence-parallel");
    add_if(layout_.sequence_parallel && software_.overlap_tensor == TensorOverlap::kFull, "--tp-comm-overlap");
    add_degree("--context-parallel-size", layout_.cp);
    add_if(layout_.cp > 1 && run_.cp_method == ContextMethod::kAllGather, "--cp-comm-type all_gather");
    add_if(layout_.cp > 1 && run_.cp_method == ContextMethod::kAllToAll, "--cp-comm-type a2a");
    add_degree("--pipeline-model-parallel-size", layout_.pp);
    add_megatron_chunks();
    if (expert_count(run_.model) > 0) add_megatron_experts();
    add("--seq-length", run_.seq_len);
    add("--micro-batch-size", layout_.micro_batch);
    add("--global-batch-size", run_.global_batch);
    add_megatron_sharding();
    add_megatron_recomputation();
    add_megatron_precision();
    return flags_;
  }

  std::vector<std::string> torchtitan() {
    // Its shard degree leaves out the context-parallel ranks, which always share a copy.
    const int shards = std::max(1, run_.shards() / layout_.cp);
    add("--parallelism.data_parallel_shard_degree", shards);
    add("--parallelism.data_parallel_replicate_degree", run_.dp() / shards);
    add_if(layout_.sharding == Sharding::kZero1 || layout_.sharding == Sharding::kZero2,
           "--parallelism.fsdp_reshard_after_forward never");
    add_degree("--parallelism.tensor_parallel_degree", layout_.tp);
    add_degree("--parallelism.context_parallel_degree", layout_.cp);
    add_degree("--parallelism.expert_parallel_degree", layout_.ep);
    if (layout_.ep > 1) add_degree("--parallelism.expert_tensor_parallel_degree", layout_.expert_tp());
    add_degree("--parallelism.pipeline_parallel_degree", layout_.pp);
    const bool is_pipelined = layout_.pp > 1;
    if (is_pipelined) add("--parallelism.pipeline_parallel_microbatch_size", layout_.micro_batch);
    if (is_pipelined)
      flags_.push_back(fmt::format("--parallelism.pipeline_parallel_schedule {}", torchtitan_schedule()));
    if (layout_.vpp > 1) add("--parallelism.pipeline_parallel_layers_per_stage", std::ranges::max(chunk_layers_));
    add("--training.seq_len", run_.seq_len);
    add("--training.local_batch_size", layout_.micro_batch * (is_pipelined ? run_.micro_batches() : 1));
    add("--training.global_batch_size", run_.global_batch);
    flags_.push_back("--activation_checkpoint.mode " + spelling(layout_.recompute));
    add_if(layout_.recompute == Recompute::kSelective, "--activation_checkpoint.selective_ac_option op");
    add_if(software_.fused_elementwise, "--compile.enable");
    add_if(run_.precision == Precision::kFp8, "--model.converters quantize.linear.float8");
    add_if(run_.precision == Precision::kMxfp8, "--model.converters quantize.linear.mx");
    return flags_;
  }

 private:
  void add(const char* flag, int64_t value) { flags_.push_back(fmt::format("{} {}", flag, value)); }
  void add_if(bool applies, const char* flag) {
    if (applies) flags_.emplace_back(flag);
  }
  void add_degree(const char* flag, int degree) {
    if (degree > 1) add(flag, degree);
  }

  const char* torchtitan_schedule() const {
    if (layout_.schedule == Schedule::kDualPipeV) return "DualPipeV";
    return layout_.vpp > 1 ? "Interleaved1F1B" : "1F1B";
  }

  void add_megatron_chunks() {
    if (std::ranges::min(chunk_layers_) == std::ranges::max(chunk_layers_))
      return add_degree("--num-virtual-stages-per-pipeline-rank", layout_.vpp);
    std::vector<std::string> parts;
    parts.reserve(chunk_layers_.size());
    for (const int layers : chunk_layers_) parts.emplace_back(layers, 't');
    flags_.push_back(fmt::format("--pipeline-model-parallel-layout 'E{}L'", fmt::join(parts, "|")));
  }

  void add_megatron_experts() {
    add_degree("--expert-model-parallel-size", layout_.ep);
    if (layout_.expert_tp() != layout_.tp) add("--expert-tensor-parallel-size", layout_.expert_tp());
    if (layout_.ep == 1 || run_.dispatcher == Dispatcher::kAllToAll) {
      flags_.emplace_back("--moe-token-dispatcher-type alltoall");
    } else {
      flags_.push_back("--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend " + spelling(run_.dispatcher));
    }
    add_if(software_.grouped_experts, "--moe-grouped-gemm");
    add_if(run_.fused_permute, "--moe-permute-fusion");
    add_if(overlaps_experts(run_), "--overlap-moe-expert-parallel-comm");
  }

  void add_megatron_recomputation() {
    if (layout_.recompute == Recompute::kFull) {
      flags_.push_back(fmt::format("--recompute-granularity full --recompute-method {} --recompute-num-layers {}",
                                   run_.recompute_layers ? "block" : "uniform",
                                   ceil_div(run_.recompute_layers.value_or(1), layout_.vpp)));
    }
    using Modules = RecomputedModules;
    std::vector<const char*> names;
    for (const auto& [name, module] : {std::pair{"core_attn", &Modules::core_attn},
                                       {"layernorm", &Modules::layernorm},
                                       {"moe_act", &Modules::moe_act},
                                       {"mla_up_proj", &Modules::mla_up_proj},
                                       {"mlp", &Modules::mlp},
                                       {"moe", &Modules::moe}}) {
      const bool applies = module != &Modules::moe_act || (expert_count(run_.model) > 0 && software_.grouped_experts);
      if (applies && run_.recomputes(module)) names.push_back(name);
    }
    if (!names.empty())
      flags_.push_back(fmt::format("--recompute-granularity selective --recompute-modules {}", fmt::join(names, " ")));
  }

  void add_megatron_sharding() {
    const bool is_sharded = layout_.sharding != Sharding::kNone;
    add_if(is_sharded, "--use-distributed-optimizer");
    add_if(layout_.sharding == Sharding::kZero2, "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads");
    add_if(run_.shards_parameters(), "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params");
    if (is_sharded) add_degree("--num-distributed-optimizer-instances", run_.data_ranks() / run_.shards());
    add_if(software_.overlap_gradients, "--overlap-grad-reduce");
    add_if(is_sharded && software_.overlap_parameters, "--overlap-param-gather");
  }

  void add_megatron_precision() {
    const Precision precision = run_.precision;
    if (precision == Precision::kFp32) return;
    flags_.emplace_back(precision == Precision::kFp16 ? "--fp16" : "--bf16");
    add_if(precision != Precision::kFp16 && !software_.fp32_gradients, "--grad-reduce-in-bf16");
    add_if(precision == Precision::kFp8, "--fp8-format hybrid");
    add_if(precision == Precision::kMxfp8, "--fp8-format e4m3 --fp8-recipe mxfp8");
    add_if(precision == Precision::kNvfp4, "--fp4-format e2m1 --fp4-recipe nvfp4");
  }

  const TrainingRun& run_;
  const Layout& layout_;
  const Software& software_;
  const std::vector<int>& chunk_layers_;
  std::vector<std::string> flags_;
};

}  // namespace

std::optional<LaunchSettings> launch_settings(const Result& result) {
  const TrainingWorkload& training = result.scenario.training();
  if (training.framework == Framework::kDdp || !training.counts_tokens) return {};
  // Neither trainer has DualPipe, and only torchtitan its V form.
  const Schedule schedule = training.run.layout.schedule;
  if (training.framework == Framework::kTransformers || schedule == Schedule::kDualPipe) return {};
  if (training.framework == Framework::kFsdp || training.framework == Framework::kTorchtitan)
    return LaunchSettings{"torchtitan", LaunchFlags(result).torchtitan()};
  if (schedule == Schedule::kDualPipeV) return {};
  return LaunchSettings{"Megatron-LM", LaunchFlags(result).megatron()};
}

}  // namespace gradwire
