#include "io/import/jobs/edits.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/nccl/settings.h"

namespace gradwire::jobs {
namespace {

class EditList {
 public:
  EditList(const JobFiles& files, const TrainingRun& run)
      : settings_(files.settings), dialect_(files.dialect), run_(run), layout_(run.layout), software_(run.software) {}

  std::vector<JobEdit> all() {
    if (dialect_ < Dialect::kTorchtitan) {
      add_megatron_overlaps();
      add_megatron_kernels();
      add_megatron_layouts();
    } else if (dialect_ == Dialect::kTorchtitan) {
      add_torchtitan();
    } else {
      add_trainer_batches();
      if (dialect_ != Dialect::kDeepspeed) add_trainer_kernels();
    }
    if (settings_.has_section("ds.")) add_deepspeed();
    add(settings_.count_if_known({"env.nccl_ib_disable"}) == 1, "let NCCL use RDMA, if the nodes have it",
        {{"env.nccl_ib_disable", "null"}});
    add(settings_.count_if_known({"env.nccl_p2p_disable"}) == 1, "let GPUs reach each other directly",
        {{"env.nccl_p2p_disable", "null"}});
    return std::move(edits_);
  }

 private:
  using Assignments = decltype(JobEdit::assignments);

  void add(bool applies, std::string summary, Assignments assignments) {
    if (applies) edits_.push_back({std::move(summary), std::move(assignments)});
  }

  // The name that the job uses for a setting, or else the first.
  std::string own(const Settings::Names& names) const {
    const Setting* found = settings_.find(names);
    return found != nullptr ? found->name : std::string(names.front());
  }

  // Megatron-LM's name for a setting, NeMo's under `model`, or Bridge's.
  std::string name(const std::string& flag, const std::string& nemo = "", const std::string& bridge = "") const {
    if (dialect_ == Dialect::kNemo) return "model." + (nemo.empty() ? flag : nemo);
    if (dialect_ == Dialect::kBridge) return bridge.empty() ? "model." + flag : bridge;
    return flag;
  }

  // Other sizes that divide each replica's batch.
  std::vector<int64_t> micro_batches() const {
    std::vector<int64_t> sizes;
    for (const int64_t size : {layout_.micro_batch / 2, layout_.micro_batch * 2, layout_.micro_batch * 4}) {
      if (size > 0 && takes(run_.dp(), size, layout_.pp)) sizes.push_back(size);
    }
    return sizes;
  }

  // Interleaving needs whole groups of pp micro-batches.
  bool takes(int64_t dp, int64_t micro_batch, int pp) const {
    return dp > 0 && run_.global_batch % (dp * micro_batch * (layout_.vpp > 1 ? pp : 1)) == 0;
  }

  bool divides_heads(int tp) const {
    const auto* model = std::get_if<Transformer>(&run_.model);
    return tp > 0 && model != nullptr && std::ranges::all_of(model->decoder_layers, [&](const TransformerLayer& layer) {
             const auto* attention = std::get_if<SelfAttention>(&layer.mixer);
             return attention != nullptr && attention->kv_heads % tp == 0;
           });
  }

  void add_megatron_overlaps() {
    if (dialect_ == Dialect::kMegatronDeepspeed) return;
    Assignments overlaps;
    if (layout_.sharding == Sharding::kNone)
      overlaps.emplace_back(name("use_distributed_optimizer", "optim.name", "optimizer.use_distributed_optimizer"),
                            dialect_ == Dialect::kNemo ? "mcore_distributed_optim" : "true");
    if (!software_.overlap_gradients)
      overlaps.emplace_back(name("overlap_grad_reduce", "optim.overlap_grad_sync", "ddp.overlap_grad_reduce"), "true");
    if (!software_.overlap_parameters)
      overlaps.emplace_back(name("overlap_param_gather", "optim.overlap_param_sync", "ddp.overlap_param_gather"),
                            "true");
    add(!overlaps.empty() && run_.data_ranks() > 1, "shard the optimizer and overlap its transfers", overlaps);
    Assignments tensor;
    if (!layout_.sequence_parallel) tensor.emplace_back(name("sequence_parallel"), "true");
    add(!tensor.empty() && layout_.tp > 1, "use sequence parallelism", tensor);
    tensor.emplace_back(name("tp_comm_overlap", "ub_tp_comm_overlap", "comm_overlap.tp_comm_overlap"), "true");
    add(layout_.tp > 1 && !run_.pipelines_tensor_collectives() && run_.fused_attention,
        "overlap tensor-parallel transfers", tensor);
    add(run_.offload.optimizer, "keep the optimizer on the GPU",
        {{name("optimizer_cpu_offload", "", "optimizer.optimizer_cpu_offload"), "false"}});
  }

  void add_megatron_kernels() {
    const bool is_core = dialect_ != Dialect::kMegatronDeepspeed;
    const bool has_experts = is_core && expert_count(run_.model) > 0;
    add(!run_.fused_attention, "use FlashAttention",
        {{name(is_core ? "use_flash_attn" : "use_flash_attn_v2", "use_flash_attention"), "true"}});
    add(is_core && !software_.fused_loss, "fuse the loss", {{name("cross_entropy_loss_fusion"), "true"}});
    add(has_experts && !software_.grouped_experts, "group the experts' GEMMs", {{name("moe_grouped_gemm"), "true"}});
    add(has_experts && !run_.fused_permute, "fuse the sorting of tokens", {{name("moe_permute_fusion"), "true"}});
    Assignments none;
    for (const char* setting :
         {"recompute_granularity", "recompute_method", "activations_checkpoint_granularity",
          "activations_checkpoint_method", "recompute_num_layers", "activations_checkpoint_num_layers",
          "recompute_activations", "checkpoint_activations"}) {
      if (settings_.text({setting}, "false") != "false") none.emplace_back(own({setting}), "null");
    }
    add(layout_.recompute != Recompute::kNone, "recompute nothing", none);
    const std::string granularity = name("recompute_granularity", "activations_checkpoint_granularity");
    std::erase_if(none, [&](const auto& assignment) { return assignment.first == granularity; });
    none.emplace_back(granularity, "selective");
    add(layout_.recompute == Recompute::kFull && !run_.fused_attention, "recompute only attention", none);
  }

  void add_megatron_layouts() {
    for (const int64_t size : micro_batches())
      add(true, fmt::format("micro-batch {}", size),
          with_deepspeed_batch({{name("micro_batch_size", "", "train.micro_batch_size"), std::to_string(size)}}, size));
    for (const int tp : {layout_.tp / 2, layout_.tp * 2}) {
      const bool has_needs = layout_.tp > 1 || (expert_count(run_.model) == 0 && !run_.shards_gradients());
      Assignments degree{{name("tensor_model_parallel_size"), std::to_string(tp)}};
      if (layout_.tp == 1) degree.emplace_back("env.cuda_device_max_connections", "1");
      if (tp == 1 && software_.overlap_tensor == TensorOverlap::kFull)
        degree.emplace_back(own({"tp_comm_overlap", "ub_tp_comm_overlap"}), "false");
      add(has_needs && divides_heads(tp) && tp <= run_.nvlink_domain_gpus &&
              takes(run_.dp() * layout_.tp / tp, layout_.micro_batch, layout_.pp),
          fmt::format("tp {}", tp), degree);
    }
    if (!run_.layers_per_stage.empty() || run_.embeddings_count_as_layers ||
        settings_.has({"pipeline_model_parallel_layout"}))
      return;
    const int layers = layer_count(run_.model);
    for (const int pp : {layout_.pp / 2, layout_.pp * 2})
      add(pp > 0 && layout_.vpp == 1 && layers % pp == 0 && !run_.shards_gradients(), fmt::format("pp {}", pp),
          {{name("pipeline_model_parallel_size"), std::to_string(pp)}});
    const bool can_interleave = dialect_ != Dialect::kMegatronDeepspeed &&
                                layout_.pp > (software_.overlap_pipeline ? 1 : 2) &&
                                run_.micro_batches() % layout_.pp == 0 && !run_.recompute_layers;
    for (const int vpp : {2, 3, 4, 8}) {
      const bool counts_layers =
          dialect_ == Dialect::kMegatron && !settings_.has({"num_virtual_stages_per_pipeline_rank"});
      const char* flag =
          counts_layers ? "num_layers_per_virtual_pipeline_stage" : "num_virtual_stages_per_pipeline_rank";
      add(can_interleave && vpp != layout_.vpp && layers % (layout_.pp * vpp) == 0, fmt::format("vpp {}", vpp),
          {{name(flag, "virtual_pipeline_model_parallel_size", "model.virtual_pipeline_model_parallel_size"),
            std::to_string(counts_layers ? layers / layout_.pp / vpp : vpp)}});
    }
  }

  // DeepSpeed refuses numbers in its JSON that disagree with the program's.
  Assignments with_deepspeed_batch(Assignments assignments, int64_t size) const {
    if (settings_.has({"ds.train_micro_batch_size_per_gpu"}))
      assignments.emplace_back("ds.train_micro_batch_size_per_gpu", std::to_string(size));
    if (settings_.has({"ds.gradient_accumulation_steps"}) || dialect_ == Dialect::kDeepspeed)
      assignments.emplace_back("ds.gradient_accumulation_steps", std::to_string(run_.global_batch / run_.dp() / size));
    return assignments;
  }

  void add_torchtitan() {
    const std::string local = own({"training.local_batch_size", "training.batch_size"});
    const std::pair<std::string, std::string> same_batch{"training.global_batch_size",
                                                         std::to_string(run_.global_batch)};
    for (const int64_t size : micro_batches()) {
      const bool fills = run_.global_batch / run_.dp() / size >= int64_t{layout_.pp} * layout_.vpp;
      add(layout_.pp == 1, fmt::format("micro-batch {}", size), {{local, std::to_string(size)}, same_batch});
      add(layout_.pp > 1 && fills, fmt::format("micro-batch {}", size),
          {{"parallelism.pipeline_parallel_microbatch_size", std::to_string(size)},
           {local, std::to_string(run_.global_batch / run_.dp())}});
    }
    add(!software_.compile, "compile the model",
        settings_.has({"compile.components"})
            ? Assignments{{"compile.enable", "true"}, {"compile.components", "model,loss"}}
            : Assignments{{own({"compile.enable", "training.compile"}), "true"}});
    add(layout_.recompute != Recompute::kNone, "recompute nothing", {{"activation_checkpoint.mode", "none"}});
    add(layout_.recompute == Recompute::kFull, "recompute every second GEMM",
        {{"activation_checkpoint.mode", "selective"}, {"activation_checkpoint.selective_ac_option", "op"}});
    add(run_.shards_parameters() && layout_.pp == 1, "keep gathered weights for the backward pass",
        {{"parallelism.fsdp_reshard_after_forward", "never"}});
    add(layout_.tp > 1 && software_.compile, "overlap tensor-parallel transfers",
        {{"parallelism.enable_async_tensor_parallel", "true"}});
    add(run_.offload.any(), "keep everything on the GPU", {{"training.enable_cpu_offload", "false"}});
    const int shards = run_.nvlink_domain_gpus / layout_.tp / layout_.cp;
    add(layout_.sharding == Sharding::kZero3 && layout_.ep == 1 && shards > 1 && shards < run_.dp() &&
            run_.dp() % shards == 0,
        "shard only inside each node",
        {{"parallelism.data_parallel_shard_degree", std::to_string(shards)},
         {"parallelism.data_parallel_replicate_degree", std::to_string(run_.dp() / std::max(1, shards))}});
    const int tp = layout_.tp / 2;
    add(divides_heads(tp) && layout_.ep == 1 && layout_.pp == 1 && layout_.micro_batch % 2 == 0,
        fmt::format("tp {}", tp),
        {{"parallelism.tensor_parallel_degree", std::to_string(tp)},
         {"parallelism.data_parallel_shard_degree", "-1"},
         {local, std::to_string(layout_.micro_batch / 2)},
         same_batch});
  }

  void add_trainer_batches() {
    if (dialect_ == Dialect::kAxolotl && layout_.cp > 1) return;
    for (const int64_t size : micro_batches()) {
      Assignments batch;
      if (dialect_ != Dialect::kDeepspeed)
        batch = {
            {dialect_ == Dialect::kAxolotl ? "micro_batch_size" : "per_device_train_batch_size", std::to_string(size)},
            {"gradient_accumulation_steps", std::to_string(run_.global_batch / run_.dp() / size)}};
      add(true, fmt::format("micro-batch {}", size), with_deepspeed_batch(batch, size));
    }
  }

  void add_trainer_kernels() {
    const bool is_factory = dialect_ == Dialect::kLlamaFactory;
    add(layout_.recompute == Recompute::kFull, "recompute nothing",
        is_factory ? Assignments{{"disable_gradient_checkpointing", "true"}}
                   : Assignments{{"gradient_checkpointing", "false"}});
    add(!software_.fused_elementwise && dialect_ != Dialect::kAxolotl, "use Liger's fused kernels",
        {{is_factory ? "enable_liger_kernel" : "use_liger_kernel", "true"}});
    add(!software_.fused_elementwise && !settings_.has_section("ds."), "compile the model",
        {{"torch_compile", "true"}});
    add(!run_.fused_attention, "use fused attention", {{is_factory ? "flash_attn" : "attn_implementation", "sdpa"}});
    add(!software_.fused_optimizer, "use the fused optimizer", {{own({"optim", "optimizer"}), "adamw_torch_fused"}});
    const Settings::Names reshards{"fsdp_config.reshard_after_forward", "fsdp_config.fsdp_reshard_after_forward"};
    add(run_.shards_parameters() && settings_.has(reshards), "keep gathered weights for the backward pass",
        {{own(reshards), "false"}});
  }

  void add_deepspeed() {
    Assignments on_gpu;
    if (run_.offload.parameters) on_gpu.emplace_back("ds.zero_optimization.offload_param.device", "none");
    add(!on_gpu.empty(), "keep the weights on the GPU", on_gpu);
    for (const Sharding sharding : {Sharding::kZero1, Sharding::kZero2, Sharding::kZero3}) {
      const std::string stage = std::to_string(static_cast<int>(sharding));
      Assignments change = on_gpu;
      change.emplace_back("ds.zero_optimization.stage", stage);
      add(sharding != layout_.sharding && (layout_.pp == 1 || sharding == Sharding::kZero1), "ZeRO stage " + stage,
          change);
    }
    on_gpu.emplace_back("ds.zero_optimization.offload_optimizer.device", "none");
    if (settings_.has({"cpu_optimizer"})) on_gpu.emplace_back("cpu_optimizer", "false");
    add(run_.offload.optimizer, "keep everything on the GPU", on_gpu);
    add(!software_.overlap_gradients && layout_.sharding != Sharding::kNone && layout_.pp == 1,
        "overlap the gradients' transfers", {{"ds.zero_optimization.overlap_comm", "true"}});
  }

  const Settings& settings_;
  Dialect dialect_;
  const TrainingRun& run_;
  const Layout& layout_;
  const Software& software_;
  std::vector<JobEdit> edits_;
};

std::string as_flag(std::string name, const std::string& value, Dialect dialect) {
  const bool is_megatron = dialect < Dialect::kTorchtitan;
  if (is_megatron) std::ranges::replace(name, '_', '-');
  if (value == "null" || value == "false") return "remove --" + name;
  return value == "true" ? "--" + name : fmt::format("--{} {}", name, value);
}

std::string as_literal(const std::string& value) {
  if (as_number(value) || value == "true" || value == "false") return value;
  const Words items = split(value, ",");
  return items.size() > 1 ? fmt::format(R"(["{}", "{}"])", items[0], items[1]) : '"' + value + '"';
}

}  // namespace

std::vector<JobEdit> edits_of(const JobFiles& files, const TrainingRun& run) { return EditList(files, run).all(); }

JobFiles edited(JobFiles files, const JobEdit& edit) {
  for (const auto& [name, value] : edit.assignments) {
    // A log may repeat the setting under another section.
    const Setting* twin = files.settings.find({std::string_view(name).substr(name.rfind('.') + 1)});
    if (twin != nullptr && value == "null") files.settings.set(std::string(twin->name), {value}, {Source::kUser});
    files.settings.set(name, {value}, {Source::kUser});
  }
  return files;
}

Words written_form(const JobFiles& files, const JobEdit& edit) {
  const Dialect dialect = files.dialect;
  const auto is_flag = [&](const std::string& name) {
    const Setting* own = files.settings.find({name});
    if (own == nullptr || own->origin.source == Source::kLog)
      own = files.settings.find(
          {"per_device_train_batch_size", "model_name_or_path", "base_model", "model.flavor", "training.seq_len"});
    return own != nullptr && (own->origin.source == Source::kCommand ||
                              (own->origin.source == Source::kLog && dialect == Dialect::kTrainer));
  };
  Words written;
  for (const auto& [name, value] : edit.assignments) {
    if (name.starts_with("env.")) {
      const std::string variable = nccl::upper_case(name.substr(4));
      written.push_back(value == "null" ? "unset " + variable : fmt::format("export {}={}", variable, value));
    } else if (name.starts_with("ds.")) {
      written.push_back(fmt::format("{}: {} in DeepSpeed's JSON", name.substr(3), as_literal(value)));
    } else if (dialect == Dialect::kNemo || dialect == Dialect::kBridge) {
      written.push_back(fmt::format("{}={}", name, value));
    } else if (dialect < Dialect::kTorchtitan || is_flag(name)) {
      written.push_back(as_flag(name, value, dialect));
    } else {
      written.push_back(dialect == Dialect::kTorchtitan ? name + " = " + as_literal(value)
                                                        : fmt::format("{}: {}", name, value));
    }
  }
  return written;
}

}  // namespace gradwire::jobs
