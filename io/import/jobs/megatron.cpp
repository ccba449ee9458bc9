// Megatron-LM and those that share its names: Megatron-DeepSpeed, NeMo and Megatron-Bridge.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "io/import/jobs/reading.h"

namespace gradwire::jobs {
namespace {

bool has_megatron_flags(const Reading& job) { return job.files.dialect <= Dialect::kMegatronDeepspeed; }

// "Et*3|(tt|)*29m|L": a `t` for each layer, and a bar between chunks.
std::vector<int> chunks_of_layout(const Setting& setting) {
  std::string written = fmt::format("{}", fmt::join(setting.values, ""));
  std::vector<int> chunks(1);
  for (const char mark : expand_repeats(written, setting)) {
    if (mark == '|') chunks.push_back(0);
    chunks.back() += mark == 't' ? 1 : 0;
  }
  return chunks;
}

void read_uneven_ends(Reading& job, int64_t layers) {
  const auto first = job.settings.count({"decoder_first_pipeline_num_layers", "num_layers_in_first_pipeline_stage"});
  const auto last = job.settings.count({"decoder_last_pipeline_num_layers", "num_layers_in_last_pipeline_stage"});
  const int64_t pp = job.degree("pp");
  if ((!first && !last) || pp < 2 || pp > layers) return;
  const int64_t others = std::max<int64_t>(1, pp - int{first.has_value()} - int{last.has_value()});
  std::vector<int64_t> per_stage(pp, (layers - first.value_or(0) - last.value_or(0)) / others);
  per_stage.front() = first.value_or(per_stage.front());
  per_stage.back() = last.value_or(per_stage.back());
  job.training["layers_per_stage"] = per_stage;
}

void read_megatron_pipeline(Reading& job) {
  const Settings& settings = job.settings;
  const int64_t pp = job.degree("pp");
  if (settings.flag({"enable_zero_bubble"}) || settings.flag({"enable_zbh1_pipeline"}))
    job.training["schedule"] = "zero-bubble";
  const Setting* layout = settings.find({"pipeline_model_parallel_layout"});
  if (layout != nullptr && pp > 1 && contains(fmt::format("{}", fmt::join(layout->values, "")), "|")) {
    const std::vector<int> chunks = chunks_of_layout(*layout);
    if (std::ssize(chunks) % pp != 0)
      refuse(*layout, fmt::format("its {} stages do not divide among {} ranks", chunks.size(), pp));
    job.take("vpp", {}, std::ssize(chunks) / pp);
    return job.take_chunks(chunks);
  }
  const int64_t layers = layer_count(job.model());
  const bool first_is_short = settings.flag({"account_for_embedding_in_pipeline_split"});
  const bool last_is_short = settings.flag({"account_for_loss_in_pipeline_split"});
  const int64_t places = layers + int{first_is_short} + int{last_is_short};
  const Settings::Names names{"virtual_pipeline_model_parallel_size", "num_virtual_stages_per_pipeline_rank",
                              "num_layers_per_virtual_pipeline_stage"};
  const Setting* stated = pp > 1 && !settings.has({"given.vpp"}) ? settings.find(names) : nullptr;
  int64_t vpp = stated == nullptr ? 1 : *settings.count(names);
  if (stated != nullptr && stated->name.ends_with(names.back())) {
    if (places % (pp * vpp) != 0)
      refuse(*stated, fmt::format("{} layers on {} stages do not divide into such chunks", places, pp));
    vpp = places / pp / vpp;
  }
  vpp = job.take("vpp", {}, vpp);
  read_uneven_ends(job, layers);
  if (places == layers || pp == 1 || places % (pp * vpp) != 0) return;
  std::vector<int> chunks(pp * vpp, static_cast<int>(places / pp / vpp));
  chunks.front() -= int{first_is_short};
  chunks.back() -= int{last_is_short};
  job.take_chunks(chunks);
}

void read_megatron_layout(Reading& job) {
  const Settings& settings = job.settings;
  const int64_t tp = job.take("tp", {"tensor_model_parallel_size", "model_parallel_size"}, 1);
  job.take("pp", {"pipeline_model_parallel_size"}, 1);
  const bool is_ulysses = settings.count({"ds_sequence_parallel_size"}) > 1;
  job.take("cp", {is_ulysses ? "ds_sequence_parallel_size" : "context_parallel_size"}, 1);
  const Words methods = settings.list({"cp_comm_type"});
  const std::string method = methods.empty() ? "p2p" : methods[0];
  if (is_ulysses || method == "a2a") job.training["cp_method"] = "all-to-all";
  if (method == "allgather" || method == "all_gather") job.training["cp_method"] = "all-gather";
  job.training["sequence_parallel"] = tp > 1 && settings.flag({"sequence_parallel"});
  const int64_t dp = job.take_gpus(has_megatron_flags(job) ? settings.count_if_known({"world_size"}) : std::nullopt);
  const bool is_nemo = job.files.dialect == Dialect::kNemo;
  job.take("seq_len", {"seq_length", "encoder_seq_length", "sequence_length"},
           is_nemo ? std::optional(512) : std::nullopt);
  const int64_t micro_batch = job.take("micro_batch", {"micro_batch_size", "ds.train_micro_batch_size_per_gpu"},
                                       is_nemo ? std::optional(4) : std::nullopt);
  const Settings::Names batch_names{"global_batch_size", "ds.train_batch_size"};
  const int64_t batch = job.take("global_batch", batch_names, is_nemo ? 8 : micro_batch * dp);
  job.batch_grows = !is_nemo && !settings.has(batch_names);
  // These are often computed by commands, and only days and dollars need them.
  const Setting* length = settings.find({"train_iters", "trainer.max_steps", "train_samples"});
  if (length == nullptr || length->values.empty()) return;
  const double unit = length->name.ends_with("samples") ? static_cast<double>(batch) : 1;
  job.take_steps(as_number(length->values[0]).value_or(0) / unit);
}

void read_megatron_experts(Reading& job) {
  const Settings& settings = job.settings;
  const bool has_experts = expert_count(job.model()) > 0;
  job.take("ep",
           has_experts ? Settings::Names{"expert_model_parallel_size", "moe_expert_parallel_size"} : Settings::Names{},
           1);
  if (!has_experts) return;
  job.take("etp", {"expert_tensor_parallel_size"}, job.degree("tp"));
  const std::string dispatcher = settings.text({"moe_token_dispatcher_type"}, "allgather");
  const bool is_hybrid = settings.text({"moe_flex_dispatcher_backend"}) == "hybridep";
  job.software("dispatcher") = dispatcher != "flex" ? "alltoall" : (is_hybrid ? "hybridep" : "deepep");
  if (dispatcher == "allgather" && job.degree("ep") > 1)
    job.approximate(
        "the allgather dispatcher, Megatron's default before 0.21, is simulated as alltoall, which sends less");
  job.software("grouped_experts") = settings.flag({"moe_grouped_gemm"});
  job.software("fused_permute") = settings.flag({"moe_permute_fusion"});
  job.software("overlap_experts") = settings.flag({"overlap_moe_expert_parallel_comm"});
  if (settings.flag({"moe_router_force_load_balancing"}) || settings.flag({"moe_pad_expert_input_to_capacity"}))
    job.training["expert_load_spread"] = 0;
}

std::string megatron_precision(const Settings& settings) {
  const std::string named = settings.text({"mixed_precision", "trainer.precision", "precision"});
  const auto is_on = [&](const Settings::Names& names) {
    const std::string value = settings.text(names, "false");
    return value != "false" && value != "0";
  };
  if (is_on({"fp4", "fp4_format"}) || contains(named, "fp4")) return "nvfp4";
  // Megatron-LM's flags of 2023. In NeMo they only choose the format.
  const bool has_old_flag = !settings.has({"fp8"}) && (is_on({"fp8_hybrid"}) || is_on({"fp8_e4m3"}));
  if (is_on({"fp8", "fp8_format"}) || has_old_flag || contains(named, "fp8"))
    return settings.text({"fp8_recipe"}) == "mxfp8" || contains(named, "mxfp8") ? "mxfp8" : "fp8";
  if (settings.flag({"bf16"}) || contains(named, "bf16")) return "bf16";
  if (settings.flag({"fp16"}) || contains(named, "16")) return "fp16";
  return settings.has_section("model.") && named.empty() && !settings.has({"bf16"}) ? "bf16" : "fp32";
}

void read_megatron_numbers(Reading& job) {
  const Settings& settings = job.settings;
  const std::string precision = megatron_precision(settings);
  job.training["precision"] = precision;
  bool is_wide = !settings.flag({"grad_reduce_in_bf16"});
  is_wide = settings.flag({"accumulate_allreduce_grads_in_fp32", "grad_reduce_in_fp32"}, is_wide);
  if (settings.has({"grad_sync_dtype"})) is_wide = contains(settings.text({"grad_sync_dtype"}), "32");
  if (precision == "fp16") is_wide = settings.flag({"accumulate_allreduce_grads_in_fp32"});
  job.software("fp32_gradients") = is_wide;
  job.software("fp8_gather") = contains(precision, "fp8") ? settings.flag({"fp8_param_gather", "fp8_params"})
                                                          : precision == "nvfp4" && settings.flag({"fp4_param_gather"});
  if (const auto parameters = settings.integer({"ddp_bucket_size", "bucket_size"}); parameters > 0)
    job.software("bucket") = *parameters * (is_wide || precision == "fp32" ? 4 : 2);
  if (const auto mebibytes = settings.count({"bucket_cap_mb"})) job.software("bucket") = *mebibytes << 20;
  const std::string optimizer = settings.text({"optimizer", "optim.name"});
  for (const char* name : {"sgd", "muon"}) {
    if (contains(optimizer, name)) job.training["optimizer"] = name;
  }
  const std::string state = settings.text({"exp_avg_dtype"});
  if (contains(state, "16")) job.training["optimizer_state"] = "bf16";
  if (contains(state, "8")) job.training["optimizer_state"] = "8bit";
}

std::string megatron_sharding(const Settings& settings) {
  if (settings.flag({"use_torch_fsdp2"})) return "zero3";
  if (settings.flag({"fsdp"})) return settings.text({"fsdp_sharding_strategy"}) == "grad" ? "zero2" : "zero3";
  if (settings.flag({"use_megatron_fsdp"}) || settings.flag({"use_custom_fsdp"})) {
    const std::string strategy = settings.text({"data_parallel_sharding_strategy"}, "optim_grads_params");
    if (strategy == "no_shard") return "none";
    return strategy == "optim" ? "zero1" : (strategy == "optim_grads" ? "zero2" : "zero3");
  }
  const bool is_distributed =
      contains(settings.text({"optim.name"}), "distributed") || settings.text({"optimizer"}) == "dist_muon";
  return settings.flag({"use_distributed_optimizer"}) || is_distributed ? "zero1" : "none";
}

void read_megatron_sharding(Reading& job) {
  const Settings& settings = job.settings;
  if (job.files.dialect == Dialect::kMegatronDeepspeed && read_deepspeed(job)) {
    if (settings.flag({"cpu_optimizer"})) job.offload("optimizer");
    return;
  }
  const std::string sharding = megatron_sharding(settings);
  job.training["sharding"] = sharding;
  const int64_t copies = settings.count({"num_distributed_optimizer_instances"}).value_or(1);
  if (copies > 1 && sharding != "none") {
    job.training["shard_group"] = job.degree("gpus") / job.degree("tp") / job.degree("pp") / copies;
    if (sharding == "zero3") job.training["sharding"] = "hybrid";
  }
  const bool always_overlaps = sharding == "zero3" && !has_megatron_flags(job);
  const bool is_torch = always_overlaps || settings.flag({"use_torch_fsdp2"});
  job.software("overlap_gradients") = is_torch || settings.flag({"overlap_grad_reduce", "overlap_grad_sync"});
  job.software("overlap_parameters") = is_torch || settings.flag({"overlap_param_gather", "overlap_param_sync"});
  if (settings.flag({"optimizer_cpu_offload"})) job.offload("optimizer");
  if (settings.integer({"cpu_offloading_num_layers"}) > 0 && settings.flag({"cpu_offloading"}, true))
    job.offload("activations");
}

void read_megatron_recomputation(Reading& job) {
  const Settings& settings = job.settings;
  std::string kind = settings.text({"recompute_granularity", "activations_checkpoint_granularity"}, "none");
  if (settings.flag({"recompute_activations"})) kind = "selective";
  if (settings.flag({"checkpoint_activations"})) kind = "full";
  job.training["recompute"] = kind;
  if (kind == "full" && settings.text({"recompute_method", "activations_checkpoint_method"}) == "block")
    job.training["recompute_layers"] =
        job.degree("vpp") * settings.count({"recompute_num_layers", "activations_checkpoint_num_layers"}).value_or(1);
  if (kind != "selective") return;
  Json& modules = job.training["recompute_modules"] = Json::array();
  for (const std::string& name :
       settings.has({"recompute_modules"}) ? settings.list({"recompute_modules"}) : Words{"core_attn"}) {
    constexpr std::array<std::string_view, 6> kSimulated{"core_attn",   "layernorm", "moe_act",
                                                         "mla_up_proj", "mlp",       "moe"};
    if (std::ranges::count(kSimulated, name) > 0) {
      modules.push_back(name);
    } else {
      job.approximate(fmt::format("recomputing {} is not simulated", name));
    }
  }
}

void read_megatron_kernels(Reading& job) {
  const Settings& settings = job.settings;
  // A log that lists every argument and lacks one is from before that feature.
  const bool lists_all = has_megatron_flags(job) && settings.has({"data_parallel_size"});
  const bool is_old = lists_all || job.files.dialect == Dialect::kMegatronDeepspeed;
  const bool has_engine = contains(settings.text({"transformer_impl"}, is_old ? "local" : "engine"), "engine") &&
                          (settings.flag({"transformer_engine"}, true) || settings.flag({"mcore_gpt"}));
  const std::string backend = settings.text({"attention_backend"});
  const auto is_on = [&](const char* name) { return settings.flag({name}); };
  const bool has_flash = std::ranges::any_of(std::array{"use_flash_attn", "use_flash_attn_v1", "use_flash_attn_v2",
                                                        "use_flash_attn_triton", "use_flash_attention"},
                                             is_on);
  const bool is_fused = (has_engine || has_flash) && !contains(backend, "unfused") && !contains(backend, "local");
  if (job.training["precision"] != "fp32") job.training["attention"] = is_fused ? "flash" : "unfused";
  job.software("fused_loss") = settings.flag({"cross_entropy_loss_fusion"});
  job.software("dropout") =
      settings.number({"hidden_dropout"}).value_or(0.1) > 0 || settings.number({"attention_dropout"}).value_or(0.1) > 0;
  job.software("fused_accumulation") = settings.flag({"gradient_accumulation_fusion"}, !lists_all);
  if (settings.has({"clip_grad"})) job.software("clip_gradients") = settings.number({"clip_grad"}) > 0;
  job.software("overlap_pipeline") =
      settings.flag({"overlap_p2p_comm", "overlap_p2p_communication"}, job.files.dialect != Dialect::kNemo && !is_old);
  const bool overlaps_backward = settings.flag({"async_tensor_model_parallel_allreduce"}, !lists_all) || has_engine ||
                                 settings.flag({"sequence_parallel"});
  job.software("overlap_tensor") =
      settings.flag({"tp_comm_overlap", "ub_tp_comm_overlap"}) ? "full" : (overlaps_backward ? "backward" : "none");
  const std::string graphs = settings.text({"cuda_graph_impl"}, "none");
  if (graphs == "none" && !is_on("enable_cuda_graph") && !is_on("external_cuda_graph")) return;
  const bool is_whole =
      graphs == "full_iteration" || std::ranges::count(settings.list({"cuda_graph_scope"}), "full_iteration") > 0;
  job.software("cuda_graphs") = is_whole ? "full" : "partial";
}

}  // namespace

void read_megatron(Reading& job) {
  job.training["framework"] = job.files.dialect == Dialect::kMegatronDeepspeed ? "megatron-deepspeed" : "megatron";
  read_megatron_layout(job);
  if (!job.has_given_model()) read_megatron_model(job);
  read_megatron_pipeline(job);
  read_megatron_experts(job);
  read_megatron_numbers(job);
  read_megatron_sharding(job);
  read_megatron_recomputation(job);
  read_megatron_kernels(job);
  const std::string tuning = job.settings.text({"peft.peft_scheme"});
  if (tuning == "lora")
    job.training["lora"]["rank"] = job.settings.count({"peft.lora_tuning.adapter_dim"}).value_or(32);
}

}  // namespace gradwire::jobs
