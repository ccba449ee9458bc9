#include "io/import/jobs/log_sentences.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "io/import/jobs/log_speed.h"

namespace gradwire::jobs {
namespace {

// In a line that has `context`, the number after `marker` is the setting.
struct NumberSentence {
  const char* context;
  const char* marker;
  const char* setting;
};
constexpr std::array<NumberSentence, 22> kNumberSentences{{
    {"using world size", "using world size", "log.world_size"},
    {"WORLD_SIZE=", "WORLD_SIZE", "log.world_size"},
    {"dist_world_size", "dist_world_size", "log.world_size"},
    {"processes registered", "Starting with", "log.world_size"},
    {"Process rank", "world size", "log.world_size"},
    {"num_local_procs", "num_local_procs", "log.gpus_per_node"},
    {"padded vocab", "(size", "log.vocab_size"},
    {"padded vocab", "(new size", "padded_vocab_size"},
    {"(output_layer)", "out_features", "log.output_features"},
    {"elapsed time per iteration", "global batch size", "global_batch_size"},
    {"Instantaneous batch size", "per device", "per_device_train_batch_size"},
    {"Total train batch size", "accumulation)", "log.total_batch"},
    {"Gradient Accumulation steps", "Accumulation steps", "gradient_accumulation_steps"},
    {"trainable param", "Number of trainable parameters", "log.trainable_parameters"},
    {"is initialized with", "local batch size", "training.local_batch_size"},
    {"is initialized with", "global batch size", "training.global_batch_size"},
    {"is initialized with", "sequence length", "training.seq_len"},
    {"is initialized with", "total steps", "training.steps"},
    {"Training starts at", "local batch size", "training.local_batch_size"},
    {"Training starts at", "global batch size", "training.global_batch_size"},
    {"Training starts at", "sequence length", "training.seq_len"},
    {"Using pipeline schedule", " with", "log.micro_batches"},
}};

struct PlainSentence {
  const char* context;
  const char* setting;
  const char* value;
};
constexpr std::array<PlainSentence, 16> kPlainSentences{{
    {"Applied full activation checkpointing", "activation_checkpoint.mode", "full"},
    {"Applied selective activation checkpointing", "activation_checkpoint.mode", "selective"},
    {"Applied FullAC", "activation_checkpoint.mode", "full"},
    {"Applied SelectiveAC", "activation_checkpoint.mode", "selective"},
    {"Compiling each TransformerBlock", "compile.enable", "true"},
    {"Swapped to Float8Linear", "model.converters", "float8"},
    {"Swapped to MXLinear", "model.converters", "mx"},
    {"Applied CPU Offloading", "training.enable_cpu_offload", "true"},
    {"Async Tensor Parallelism", "parallelism.enable_async_tensor_parallel", "true"},
    {"Gradient checkpointing enabled", "gradient_checkpointing", "true"},
    {"Fine-tuning method: LoRA", "finetuning_type", "lora"},
    {"Fine-tuning method: Full", "finetuning_type", "full"},
    {"Attempted loss scale", "ds.fp16.enabled", "true"},
    {"Using auto half precision backend", "log.half_precision", "true"},
    {"[NeMo I", "log.nemo", "true"},
    {"CurrSamplesPerSec", "log.deepspeed", "true"},
}};

// "Building 2-D device mesh with ['dp_shard', 'tp'], [8, 2]", or "... with parallelism: pp=1, dp_replicate=1, ...".
void add_mesh(std::string_view line, const Origin& origin, Settings& settings) {
  std::map<std::string, double> degrees{{"pp", 1}, {"dp_replicate", 1}, {"dp_shard", 1}, {"cp", 1}, {"tp", 1}};
  const bool has_lists = !contains(line, "parallelism:");
  const Words words = split(after(line, has_lists ? "mesh with" : "parallelism:"), " ,=[]()'");
  const size_t count = words.size() / 2;
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = words[has_lists ? i : 2 * i];
    const double degree = as_number(words[has_lists ? count + i : 2 * i + 1]).value_or(1);
    degrees.try_emplace(name == "dp" || name.starts_with("dp_shard") ? "dp_shard" : name, 1).first->second *= degree;
    if (name == "dp_shard_in_ep") settings.set("log.shards_in_ep", {fmt::format("{}", degree)}, origin);
  }
  for (const auto& [name, key] : {std::pair{"pp", "pipeline_parallel"},
                                  {"dp_replicate", "data_parallel_replicate"},
                                  {"dp_shard", "data_parallel_shard"},
                                  {"cp", "context_parallel"},
                                  {"tp", "tensor_parallel"},
                                  {"ep", "expert_parallel"},
                                  {"etp", "expert_tensor_parallel"}}) {
    if (degrees.contains(name))
      settings.set(fmt::format("parallelism.{}_degree", key), {fmt::format("{}", degrees[name])}, origin);
  }
  settings.set("log.mesh", {}, origin);
}

void add_torchtitan_sentence(std::string_view line, const Origin& origin, Settings& settings) {
  if (contains(line, "Building") && contains(line, "device mesh with")) return add_mesh(line, origin, settings);
  if (contains(line, "Using pipeline schedule")) {
    const Words words = split(after(line, "Using pipeline schedule"));
    if (!words.empty()) settings.set("parallelism.pipeline_parallel_schedule", {words[0]}, origin);
    if (const auto stages = number_after(line, " and"))
      settings.set("log.stages", {fmt::format("{}", *stages)}, origin);
  }
  if (contains(line, "- Building ") && (contains(line, "Args(") || line.ends_with('{'))) {
    const Words words = split(after(line, "- Building "));
    if (words.size() < 3 || words[2] != "with") return;
    settings.set("model.name", {words[0]}, origin);
    settings.set("model.flavor", {words[1]}, origin);
  }
}

}  // namespace

void add_sentence(std::string_view line, const Origin& origin, Settings& settings) {
  for (const auto& [context, marker, setting] : kNumberSentences) {
    const auto value = contains(line, context) ? number_after(line, marker) : std::nullopt;
    if (value > 0) settings.set(setting, {fmt::format("{}", *value)}, origin);
  }
  for (const auto& [context, setting, value] : kPlainSentences) {
    if (contains(line, context)) settings.set(setting, {value}, origin);
  }
  add_torchtitan_sentence(line, origin, settings);
  if (const auto at = place_of_date(line); at && contains(line, ":"))
    settings.set("log.year", {std::string(line.substr(*at, 4))}, origin);
  for (const char* maker : {"NVIDIA ", "Tesla "}) {
    const std::string_view name = after(line, maker).substr(0, 40);
    if (name.empty() || settings.has({"log.gpu"})) continue;
    if (std::string gpu = gpu_preset_in(name); !gpu.empty()) settings.set("log.gpu", {std::move(gpu)}, origin);
  }
}

std::string gpu_preset_in(std::string_view text) {
  // The first whose words are all there.
  static constexpr std::array<std::pair<const char*, const char*>, 27> kNames{{
      {"v100 16gb", "v100-sxm-16gb"},
      {"v100 16g", "v100-sxm-16gb"},
      {"v100", "v100-sxm-32gb"},
      {"t4", "t4"},
      {"a100 pcie 40gb", "a100-pcie-40gb"},
      {"a100 pcie", "a100-pcie-80gb"},
      {"a100 40gb", "a100-sxm-40gb"},
      {"a100", "a100-sxm-80gb"},
      {"a800", "a800"},
      {"a10g", "a10g"},
      {"l4", "l4"},
      {"l20", "l20"},
      {"l40s", "l40s"},
      {"rtx 4090", "rtx-4090"},
      {"rtx 5090", "rtx-5090"},
      {"rtx pro 6000", "rtx-pro-6000"},
      {"h100 pcie", "h100-pcie"},
      {"h100 nvl", "h100-nvl"},
      {"h100", "h100-sxm"},
      {"h20", "h20"},
      {"h800", "h800"},
      {"h200", "h200"},
      {"gh200", "gh200"},
      {"b200", "b200"},
      {"gb200", "gb200"},
      {"b300", "b300"},
      {"gb300", "gb300"},
  }};
  const Words words = split(lower_case(text), " -_:,\"'|()");
  for (const auto& [name, preset] : kNames) {
    if (std::ranges::all_of(split(name), [&](const std::string& word) { return std::ranges::count(words, word) > 0; }))
      return preset;
  }
  return "";
}

}  // namespace gradwire::jobs
