#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/import/jobs/reading.h"

namespace gradwire::jobs {
namespace {

// Llama's rule, for a log that prints its arguments and not the width.
int64_t llama_ffn(const Settings& settings, int64_t hidden) {
  const double multiplier = std::clamp(settings.number({"shape.ffn_dim_multiplier"}).value_or(1), 0.0, 1e3);
  const int64_t unit = settings.count({"shape.multiple_of"}).value_or(256);
  return ceil_div(static_cast<int64_t>(multiplier * std::floor(8.0 * static_cast<double>(hidden) / 3)), unit) * unit;
}

std::optional<Json> printed_shape(const Settings& settings) {
  const auto layers = settings.count({"shape.n_layers"});
  const auto hidden = settings.count({"shape.dim"});
  if (!layers || !hidden) return {};
  Json shape{{"layers", *layers}, {"hidden", *hidden}, {"gated_mlp", true}, {"ffn", llama_ffn(settings, *hidden)}};
  const auto copy = [&](Json& into, const char* key, const Settings::Names& names) {
    if (const auto value = settings.integer(names); value >= 0) into[key] = *value;
  };
  copy(shape, "heads", {"shape.n_heads", "shape.layer.attention.n_heads"});
  copy(shape, "kv_heads", {"shape.n_kv_heads", "shape.layer.attention.n_kv_heads"});
  copy(shape, "head_dim", {"shape.head_dim", "shape.layer.attention.head_dim"});
  copy(shape, "ffn", {"shape.hidden_dim", "shape.inter_dim", "shape.layer.feed_forward.hidden_dim"});
  copy(shape, "vocab", {"shape.vocab_size"});
  shape["tied_embeddings"] = settings.flag({"shape.enable_weight_tying"});
  shape["qk_norm"] = settings.flag({"shape.qk_norm"});
  if (settings.has({"shape.kv_lora_rank"})) {
    for (const std::string key : {"q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"})
      copy(shape["mla"], key.c_str(), {"shape." + key});
  }
  if (!settings.has({"shape.num_experts", "shape.layer.moe.num_experts"}) ||
      !settings.flag({"shape.moe_enabled"}, true))
    return shape;
  copy(shape, "experts", {"shape.num_experts", "shape.layer.moe.num_experts"});
  copy(shape, "top_k", {"shape.top_k", "shape.layer.moe.top_k", "shape.layer.moe.router.top_k"});
  copy(shape, "expert_ffn", {"shape.moe_inter_dim", "shape.layer.moe.hidden_dim"});
  copy(shape, "shared_experts", {"shape.num_shared_experts", "shape.layer.moe.num_shared_experts"});
  copy(shape, "dense_layers", {"shape.n_dense_layers", "shape.layer.n_dense_layers"});
  return shape;
}

// The shapes that torchtitan 0.2 has in its code.
std::optional<Json> flavor_shape(const std::string& name, const std::string& flavor) {
  static const Json kFlavors = Json::parse(R"({
    "deepseek_v3 16b": {"from": "deepseek-v2", "layers": 27, "hidden": 2048, "heads": 16, "ffn": 10944, "experts": 64,
                        "expert_ffn": 1408, "mla": {"q_lora_rank": 0}},
    "deepseek_v3 236b": {"from": "deepseek-v2"},
    "deepseek_v3 671b": {"from": "deepseek-v3", "mtp_layers": 0},
    "llama4 17bx16e_irope": {"from": "llama4-scout"},
    "llama4 17bx128e_irope": {"from": "llama4-maverick"},
    "llama4 17bx16e": {"from": "llama4-scout", "chunk": 0},
    "llama4 17bx128e": {"from": "llama4-maverick", "chunk": 0},
    "qwen3 0.6b": {"from": "qwen3-8b", "layers": 28, "hidden": 1024, "heads": 16, "ffn": 3072, "tied_embeddings": true},
    "qwen3 1.7b": {"from": "qwen3-8b", "layers": 28, "hidden": 2048, "heads": 16, "ffn": 6144, "tied_embeddings": true},
    "qwen3 4b": {"from": "qwen3-8b", "hidden": 2560, "ffn": 9728, "tied_embeddings": true},
    "qwen3 14b": {"from": "qwen3-8b", "layers": 40, "hidden": 5120, "heads": 40, "ffn": 17408}})");
  if (kFlavors.contains(name + ' ' + flavor)) return kFlavors[name + ' ' + flavor];
  const std::string preset = model_preset_for(name + flavor);
  return preset.empty() ? std::nullopt : std::optional(Json{{"from", preset}});
}

void read_torchtitan_model(Reading& job) {
  if (job.has_given_model() || job.training.contains("model")) return;
  const std::string name = job.settings.text({"model.name", "module"}, "llama3");
  std::string flavor = job.settings.text({"model.flavor", "config"}, "debugmodel");
  if (flavor.starts_with(name + '_')) flavor.erase(0, name.size() + 1);
  // A fork may change a flavor, so what the log prints comes first. Llama 4's widths are not printed.
  std::optional<Json> shape = name == "llama4" ? std::nullopt : printed_shape(job.settings);
  if (!shape) shape = flavor_shape(name, flavor);
  if (!shape) ask_for(fmt::format("the shape of {} {}", name, flavor), "--model, or the job's TOML or log");
  job.training["model"] = std::move(*shape);
}

void read_torchtitan_sharding(Reading& job) {
  const Settings& settings = job.settings;
  const int64_t tp = job.take("tp", {"tensor_parallel_degree"}, 1);
  const int64_t pp = job.take("pp", {"pipeline_parallel_degree"}, 1);
  const int64_t cp = job.take("cp", {"context_parallel_degree"}, 1);
  const int64_t replicas = settings.count({"data_parallel_replicate_degree"}).value_or(1);
  const int64_t stated = settings.integer({"data_parallel_shard_degree", "data_parallel_degree"}).value_or(-1);
  const double implied = 1.0 * tp * pp * cp * replicas * stated;
  const int64_t dp =
      job.take_gpus(stated > 0 ? std::optional(static_cast<int64_t>(std::min(implied, 1e15))) : std::nullopt);
  const int64_t shards = stated == 1 ? cp : std::max<int64_t>(1, dp / replicas) * cp;
  const std::string reshards = settings.text({"fsdp_reshard_after_forward"}, "default");
  const bool has_copies = shards < dp * cp;
  job.training["sharding"] = shards == 1 ? "none" : (reshards == "never" ? "zero2" : (has_copies ? "hybrid" : "zero3"));
  if (shards > 1 && has_copies) job.training["shard_group"] = shards;
  // A pipeline keeps its weights gathered and reduces once a step.
  const bool keeps_for_step = shards > 1 && pp > 1 && reshards == "default";
  if (keeps_for_step) job.training["sharding"] = "zero1";
  if (shards > 1 && settings.flag({"enable_cpu_offload"})) {
    if (reshards != "never" && !keeps_for_step) job.offload("params");
    for (const char* part : {"grads", "optimizer"}) job.offload(part);
  }
  job.training["sequence_parallel"] = tp > 1 && settings.flag({"enable_sequence_parallel"}, true);
  if (cp > 1)
    job.training["cp_method"] = settings.text({"context_parallel_rotate_method"}) == "alltoall" ? "ring" : "all-gather";
  const auto in_ep = settings.count({"log.shards_in_ep"});
  if (job.take("ep", {"expert_parallel_degree"}, in_ep ? *in_ep * cp * tp : 1) > 1)
    job.take("etp", {"expert_tensor_parallel_degree"}, 1);
}

void read_torchtitan_batch(Reading& job) {
  const Settings& settings = job.settings;
  const int64_t dp = std::max<int64_t>(1, job.degree("gpus") / job.degree("tp") / job.degree("pp") / job.degree("cp"));
  const int64_t length = job.take("seq_len", {"seq_len", "max_context_length"}, 2048);
  int64_t local = settings.count({"local_batch_size", "batch_size"}).value_or(8);
  int64_t total = settings.integer({"global_batch_size"}).value_or(-1);
  int64_t micro_batch = local;
  if (job.degree("pp") > 1) {
    // Early versions, and the log, give the number of micro-batches in place of their size.
    const Settings::Names names{"pipeline_parallel_microbatch_size", "log.micro_batches",
                                "pipeline_parallel_microbatches"};
    micro_batch = settings.count(names).value_or(1);
    if (settings.has(names) && !settings.find(names)->name.ends_with("size")) micro_batch = local / micro_batch;
  }
  // From 0.4 on, batches count tokens.
  if (const auto tokens = settings.count({"num_tokens_per_microbatch_per_dp_rank"})) {
    micro_batch = *tokens / length;
    local = micro_batch * (job.degree("pp") == 1 ? 1 : settings.count({"num_pp_microbatches"}).value_or(1));
    total = settings.integer({"num_tokens_per_train_step"}).value_or(-1) / length;
  }
  job.take("micro_batch", {}, micro_batch);
  job.batch_grows = total <= 0;
  const double round = static_cast<double>(local) * static_cast<double>(dp);
  const auto batch = static_cast<double>(
      job.take("global_batch", {}, total > 0 ? total : static_cast<int64_t>(std::min(round, 1e15))));
  if (job.degree("pp") > 1 && batch > round)
    job.approximate(
        fmt::format("the pipeline fills and empties {:g} times a step, and is simulated as doing so once; a "
                    "local batch of {:g} would make that true",
                    batch / round, batch / static_cast<double>(dp)));
  job.take_steps(settings.number({"steps"}));
}

void read_torchtitan_pipeline(Reading& job) {
  const Settings& settings = job.settings;
  const int64_t pp = job.degree("pp");
  const int64_t layers = layer_count(job.model());
  job.take("vpp", {}, 1);
  if (pp == 1 || pp > layers + 2) return;
  const std::string schedule = settings.text({"pipeline_parallel_schedule"}, "1f1b");
  if (schedule == "dualpipev") {
    job.training["schedule"] = "dualpipe-v";
    return;
  }
  if (schedule != "1f1b" && schedule != "interleaved1f1b")
    job.approximate(fmt::format("the schedule {} is simulated as 1F1B", schedule));
  // The embedding and the output layer each count as so many layers.
  const int64_t first =
      std::clamp<int64_t>(settings.integer({"pipeline_parallel_first_stage_less_layers"}).value_or(1), 0, layers);
  const int64_t last =
      std::clamp<int64_t>(settings.integer({"pipeline_parallel_last_stage_less_layers"}).value_or(1), 0, layers);
  const int64_t places = layers + first + last;
  int64_t stages = schedule == "1f1b" || schedule == "gpipe" ? pp : 2 * pp;
  if (const auto each = settings.count({"pipeline_parallel_layers_per_stage"})) stages = ceil_div(places, *each);
  stages = std::min(
      places, pp * job.take("vpp", {}, std::max<int64_t>(1, settings.count({"log.stages"}).value_or(stages) / pp)));
  std::vector<int> chunks(stages);
  for (int64_t stage = 0; stage < stages; ++stage)
    chunks[stage] = static_cast<int>(places / stages + (stage < places % stages ? 1 : 0));
  chunks.front() -= static_cast<int>(first);
  chunks.back() -= static_cast<int>(last);
  job.take_chunks(chunks);
}

void read_torchtitan_recomputation(Reading& job) {
  const Settings& settings = job.settings;
  // A log says so when it applies any.
  const bool has_whole_log = settings.has({"log.mesh"}) && job.files.speed.readings > 0;
  const std::string kind = settings.text({"activation_checkpoint.mode"}, has_whole_log ? "none" : "selective");
  job.training["recompute"] = kind == "memory_budget" ? "selective" : kind;
  if (kind == "full") job.software("recompute_stops_early") = settings.flag({"activation_checkpoint.early_stop"});
  if (kind == "memory_budget") job.approximate("recomputation within a memory budget is simulated as selective");
  if (kind != "selective" || settings.text({"activation_checkpoint.selective_ac_option"}) == "op") return;
  const int64_t every = settings.count({"activation_checkpoint.selective_ac_option"}).value_or(2);
  if (every == 2)
    return job.approximate(
        "recomputing every second layer, torchtitan's default, is simulated as repeating every second GEMM");
  job.training["recompute"] = "full";
  job.training["recompute_layers"] = layer_count(job.model()) / job.degree("pp") / every;
}

void read_torchtitan_software(Reading& job) {
  const Settings& settings = job.settings;
  const std::string converters = fmt::format("{}", fmt::join(settings.list({"model.converters"}), " "));
  const bool has_float8 = contains(converters, "float8") || settings.flag({"float8.enable_float8_linear"});
  job.training["precision"] = settings.text({"mixed_precision_param"}) == "float32" ? "fp32" : "bf16";
  if (has_float8 || contains(converters, "mx")) job.training["precision"] = has_float8 ? "fp8" : "mxfp8";
  if (has_float8)
    job.software("fp8_gather") =
        settings.flag({"quantize.linear.float8.enable_fsdp_float8_all_gather", "float8.enable_fsdp_float8_all_gather"});
  if (settings.text({"dtype"}) == "bfloat16") {
    job.training["weights"] = "pure";
    job.software("fp32_gradients") = false;
  }
  if (settings.flag({"compile.enable", "compile"})) {
    const Words parts = settings.list({"compile.components"});
    job.software(parts.empty() || std::ranges::count(parts, "model") > 0 ? "compile" : "fused_loss") = true;
  }
  if (settings.flag({"enable_async_tensor_parallel"})) job.software("overlap_tensor") = "full";
  if (settings.has({"optimizer.implementation"}))
    job.software("fused_optimizer") = settings.text({"optimizer.implementation"}) == "fused";
  if (expert_count(job.model()) > 0)
    job.software("dispatcher") = settings.text({"expert_parallel_comm_backend"}) == "deepep" ? "deepep" : "alltoall";
}

}  // namespace

void read_torchtitan(Reading& job) {
  job.training["framework"] = "torchtitan";
  const Setting* named = job.settings.find({"job.config_file", "env.config_file"});
  if (named != nullptr && !job.settings.has({"model.flavor"}))
    job.assume(
        "the TOML that the command names was not given, so torchtitan's defaults stand for it; name that file too");
  read_torchtitan_model(job);
  read_torchtitan_sharding(job);
  read_torchtitan_batch(job);
  read_torchtitan_pipeline(job);
  read_torchtitan_recomputation(job);
  read_torchtitan_software(job);
}

}  // namespace gradwire::jobs
