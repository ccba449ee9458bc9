// Hugging Face's Trainer, the tools that are built on it, and DeepSpeed under a program of the user's own.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/import/jobs/reading.h"
#include "scenario/cluster_description.h"

namespace gradwire::jobs {
namespace {

// As transformers logs it. Only a plain model of Llama's line is taken so.
std::optional<Json> logged_shape(const Settings& settings) {
  const auto layers = settings.count({"hf.num_hidden_layers"});
  const std::string type = settings.text({"hf.model_type"});
  if (!layers || (type != "llama" && type != "mistral" && type != "qwen2" && type != "qwen3")) return {};
  Json shape{{"layers", *layers},
             {"gated_mlp", true},
             {"qk_norm", type == "qwen3"},
             {"tied_embeddings", settings.flag({"hf.tie_word_embeddings"})}};
  for (const auto& [key, name] : {std::pair{"hidden", "hf.hidden_size"},
                                  {"heads", "hf.num_attention_heads"},
                                  {"kv_heads", "hf.num_key_value_heads"},
                                  {"head_dim", "hf.head_dim"},
                                  {"ffn", "hf.intermediate_size"},
                                  {"vocab", "hf.vocab_size"}}) {
    if (const auto value = settings.count({name})) shape[key] = *value;
  }
  return shape;
}

void read_trainer_model(Reading& job) {
  if (job.has_given_model() || job.training.contains("model")) return;
  if (std::optional<Json> shape = logged_shape(job.settings)) {
    job.training["model"] = std::move(*shape);
    return;
  }
  const Setting* named =
      job.settings.find({"model_name_or_path", "base_model", "model_name", "model_id", "model", "hf._name_or_path"});
  const std::string name = named == nullptr || named->values.empty() ? "" : named->values[0];
  const std::string preset = model_preset_for(name);
  if (preset.empty())
    ask_for(name.empty() ? "the model" : "the shape of " + name, "--model with a preset or its config.json");
  job.training["model"] = {{"from", preset}};
  job.assume(fmt::format("the files only name the model, {}, which is taken for the preset {}; --model gives another",
                         name, preset));
}

void read_trainer_sequence(Reading& job) {
  const Settings& settings = job.settings;
  const Dialect dialect = job.files.dialect;
  std::optional<int64_t> usual;
  if (dialect == Dialect::kAxolotl) usual = 512;
  if (dialect == Dialect::kLlamaFactory) usual = 2048;
  const int64_t length = job.take("seq_len",
                                  {"sequence_len", "cutoff_len", "block_size", "max_seq_len", "max_seq_length",
                                   "model_max_length", "seq_length", "seq_len", "max_length"},
                                  usual);
  const bool is_full = settings.has({"given.seq_len", "block_size"}) || settings.flag({"pad_to_sequence_len"}) ||
                       settings.flag({"sample_packing", "packing", "neat_packing"}, settings.text({"stage"}) == "pt");
  if (!is_full)
    job.assume(fmt::format(
        "{} tokens is only a cut-off, as samples are not packed; give their mean length as --seq-len", length));
}

void read_trainer_batch(Reading& job) {
  const Settings& settings = job.settings;
  const Speed& speed = job.files.speed;
  const int64_t ranks = job.take("tp",
                                 {"tensor_parallel_size", "parallelism_config.parallelism_config_tp_size",
                                  "ds.tensor_parallel.autotp_size"},
                                 1) *
                        job.take("cp",
                                 {"context_parallel_size", "sequence_parallel_degree",
                                  "parallelism_config.parallelism_config_cp_size", "ds.sequence_parallel_size"},
                                 1);
  if (ranks > kMostGpus) ask_for("degrees that fit a cluster", "--tp and --cp");
  if (settings.has({"ds.sequence_parallel_size"})) job.training["cp_method"] = "all-to-all";
  const int64_t pp = job.take("pp", {}, 1);
  job.take("vpp", {}, 1);
  job.take("ep", {}, 1);
  job.training["sequence_parallel"] = false;

  const Settings::Names micro_names{"per_device_train_batch_size", "micro_batch_size",
                                    "ds.train_micro_batch_size_per_gpu", "train_batch_size"};
  const auto micro_batch = settings.count(micro_names);
  auto accumulation = settings.count({"gradient_accumulation_steps", "ds.gradient_accumulation_steps",
                                      "deepspeed_config.gradient_accumulation_steps"});
  auto total = settings.count({"log.total_batch", "ds.train_batch_size"});
  std::optional<int64_t> replicas;
  if (const auto shards = settings.count({"dp_shard_size"}))
    replicas = *shards * settings.count({"dp_replicate_size"}).value_or(1);
  const double logged_total = speed.step_s.value_or(0) * speed.samples_per_s.value_or(0);
  if (micro_batch && accumulation) {
    const auto each = static_cast<double>(*micro_batch * *accumulation);
    const double implied = std::round((total ? static_cast<double>(*total) : logged_total) / each);
    if (implied >= 1 && implied <= kMostGpus) replicas = static_cast<int64_t>(implied);
  }
  const bool is_countable = replicas && *replicas <= kMostGpus && pp <= kMostGpus;
  const int64_t dp = job.take_gpus(is_countable ? std::optional(*replicas * ranks * pp) : std::nullopt);

  std::optional<int64_t> usual = job.files.dialect == Dialect::kAxolotl ? 1 : 8;
  if (job.files.dialect == Dialect::kDeepspeed)
    usual = total ? std::optional(*total / dp / accumulation.value_or(1)) : std::nullopt;
  const double round = static_cast<double>(job.take("micro_batch", micro_names, usual)) * static_cast<double>(dp);
  double batch =
      accumulation || !total ? round * static_cast<double>(accumulation.value_or(1)) : static_cast<double>(*total);
  if (!accumulation && !total && logged_total > 0) {
    batch = round * std::max(1.0, std::round(logged_total / round));
    job.assume(fmt::format("the batch of {} is worked out from samples a second; --global-batch gives another", batch));
  }
  job.take("global_batch", {}, static_cast<int64_t>(std::min(batch, 1e15)));
  job.batch_grows = !settings.has({"ds.train_batch_size"});
  if (const auto steps = settings.count_if_known({"max_steps"})) job.take_steps(static_cast<double>(*steps));
}

// Returns false if the job does not use FSDP.
bool read_trainer_fsdp(Reading& job) {
  const Settings& settings = job.settings;
  std::string options = fmt::format("{}", fmt::join(settings.list({"fsdp"}), " "));
  const bool is_asked =
      (settings.has({"fsdp"}) && options != "false" && (!options.empty() || settings.find({"fsdp"})->values.empty())) ||
      settings.text({"distributed_type"}) == "fsdp" || settings.flag({"use_fsdp"}) || settings.has({"dp_shard_size"}) ||
      (job.files.dialect == Dialect::kAxolotl && settings.has_section("fsdp_config."));
  if (!is_asked) return false;
  const auto option = [&](const std::string& name) {
    return settings.text({"fsdp_config." + name, "fsdp_config.fsdp_" + name, "fsdp_" + name});
  };
  const std::string strategy = option("sharding_strategy");
  options += ' ' + strategy + ' ' + option("reshard_after_forward");
  const bool keeps_weights =
      contains(options, "grad_op") || contains(options, "zero2") || contains(options, "false") || strategy == "2";
  job.training["sharding"] = keeps_weights ? "zero2" : "zero3";
  if (contains(options, "no_shard") || strategy == "3") job.training["sharding"] = "none";
  if (contains(options, "hybrid") || strategy == "4" || settings.count({"dp_replicate_size"}) > 1) {
    job.training["sharding"] = "hybrid";
    if (const auto shards = settings.count({"dp_shard_size"})) job.training["shard_group"] = *shards * job.degree("cp");
  }
  if (option("activation_checkpointing") == "true") job.training["recompute"] = "full";
  if (contains(options, "offload") || option("offload_params") == "true") {
    if (!keeps_weights) job.offload("params");
    job.offload("optimizer");
  }
  return true;
}

void read_adapters(Reading& job) {
  const Settings& settings = job.settings;
  const bool is_factory = job.files.dialect == Dialect::kLlamaFactory;
  const bool has_lora =
      contains(settings.text({"adapter", "finetuning_type", "train_type"}, is_factory ? "lora" : ""), "lora") ||
      settings.flag({"use_peft", "use_lora", "lora_enable"}) ||
      (settings.integer({"lora_dim"}) > 0 && settings.flag({"only_optimize_lora"}));
  if (has_lora) job.training["lora"]["rank"] = settings.count({"lora_r", "lora_rank", "lora_dim"}).value_or(8);
  if (settings.flag({"load_in_4bit"}) || settings.flag({"load_in_8bit"}) || settings.has({"quantization_bit"}))
    job.approximate("a quantized base model is simulated in 16 bits, which takes more memory and less time");
  const Model model = job.model();
  const auto trained = settings.number({"log.trainable_parameters"});
  const auto* transformer = std::get_if<Transformer>(&model);
  if (!trained || transformer == nullptr || settings.has({"lora_r", "lora_rank"}) ||
      *trained > parameter_count(model) / 10)
    return;
  // Adapters on all of a layer's matrices hold about 20 x hidden parameters for each unit of rank.
  const double rank = std::clamp(
      std::round(*trained / 20 / static_cast<double>(transformer->hidden) / layer_count(model)), 1.0, 4096.0);
  job.training["lora"]["rank"] = static_cast<int>(rank);
  job.assume(fmt::format("so few parameters are trained that the job is taken for LoRA of rank {}", rank));
}

std::string trainer_precision(Reading& job) {
  const Settings& settings = job.settings;
  const std::string named = settings.text({"mixed_precision", "dtype"});
  if (settings.flag({"fp8"}) || named == "fp8") return "fp8";
  if (settings.flag({"bf16"}) || settings.flag({"pure_bf16"}) || named == "bf16") return "bf16";
  if (settings.flag({"fp16"}) || named == "fp16") return "fp16";
  return job.files.dialect == Dialect::kAxolotl && !settings.has({"bf16"}) ? "bf16" : "fp32";
}

void read_trainer_software(Reading& job) {
  const Settings& settings = job.settings;
  const std::string optimizer = settings.text({"optim", "optimizer", "ds.optimizer.type"});
  if (contains(optimizer, "8bit")) job.training["optimizer_state"] = "8bit";
  for (const char* name : {"sgd", "muon"}) {
    if (contains(optimizer, name)) job.training["optimizer"] = name;
  }
  if (optimizer == "adamw_torch" || optimizer == "adamw_hf") job.software("fused_optimizer") = false;
  if (job.files.dialect == Dialect::kDeepspeed) return;
  if (!settings.has({"ds.gradient_clipping"}))
    job.software("clip_gradients") = settings.number({"max_grad_norm"}).value_or(1) > 0;
  if (settings.flag({"torch_compile"})) job.software("compile") = true;
  const std::string plugins = fmt::format("{}", fmt::join(settings.list({"plugins"}), " "));
  if (settings.flag({"use_liger_kernel", "enable_liger_kernel", "use_liger"}) || contains(plugins, "liger")) {
    for (const char* key : {"fused_elementwise", "fused_norm", "fused_loss", "chunked_loss"}) job.software(key) = true;
  }
  if (contains(plugins, "cut_cross_entropy")) job.software("fused_loss") = job.software("chunked_loss") = true;
  const std::string attention = settings.text({"attn_implementation", "flash_attn"});
  if (attention == "eager" || attention == "disabled") job.training["attention"] = "unfused";
  if (attention == "flash_attention_2" || attention == "fa2" || settings.flag({"flash_attention"})) {
    job.software("attention_kernel") = "flash2";
    job.software("window_kernel") = true;
  }
  const std::string task = settings.text({"rl", "stage"}, "sft");
  if (task != "sft" && task != "pt")
    job.approximate(fmt::format("{} makes more passes than the plain training that is simulated", task));
}

}  // namespace

void read_trainer(Reading& job) {
  const Settings& settings = job.settings;
  const Dialect dialect = job.files.dialect;
  job.training["framework"] = dialect == Dialect::kDeepspeed ? "deepspeed" : "transformers";
  read_trainer_model(job);
  read_trainer_sequence(job);
  read_trainer_batch(job);
  job.training["precision"] = trainer_precision(job);
  const bool is_usual = dialect == Dialect::kLlamaFactory && !settings.flag({"disable_gradient_checkpointing"});
  const std::string recomputes = settings.text({"gradient_checkpointing"}, "false");
  job.training["recompute"] =
      is_usual || (recomputes != "false" && recomputes != "no" && recomputes != "0") ? "full" : "none";
  job.training["sharding"] = "none";
  const bool is_wrapped = read_deepspeed(job) || read_trainer_fsdp(job);
  read_adapters(job);
  read_trainer_software(job);

  // A log or a state alone does not list the arguments, so their defaults would be a blind guess.
  const bool lists_arguments = dialect != Dialect::kDeepspeed && settings.has({"script", "learning_rate", "output_dir",
                                                                               "model_name_or_path", "base_model"});
  if (!lists_arguments) {
    const bool guesses_precision = job.training["precision"] == "fp32" && dialect != Dialect::kDeepspeed;
    if (guesses_precision) job.training["precision"] = "bf16";
    job.assume(fmt::format(
        "the files do not list the program's arguments, so the job is taken as {}, sharding {}, recompute {}; "
        "--precision, --sharding and --recompute correct that",
        job.training["precision"].get<std::string>(), job.training["sharding"].get<std::string>(),
        job.training["recompute"].get<std::string>()));
  }
  if (job.training["precision"] == "fp32" || job.training.contains("lora")) return;
  const bool loads_narrow =
      dialect == Dialect::kAxolotl || contains(settings.text({"torch_dtype", "dtype"}), "float16");
  if (!is_wrapped) job.training["weights"] = loads_narrow ? "pure" : "autocast";
  if (settings.flag({"pure_bf16"})) job.training["weights"] = "pure";
}

}  // namespace gradwire::jobs
