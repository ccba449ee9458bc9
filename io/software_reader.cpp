#include "io/software_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/names.h"

namespace gradwire {
namespace {

void read_precision(Fields& training, const std::vector<const NodeGroup*>& nodes, std::optional<Precision> published,
                    TrainingRun& run) {
  const auto lacking = [&](Precision precision) {
    run.precision = precision;
    return std::ranges::find_if(nodes, [&](const NodeGroup* group) {
      const Gpu& gpu = group->node.gpu;
      return gpu.peak(run.layer_format(gpu)) == FlopRate() || gpu.peak(run.plain_format(gpu)) == FlopRate();
    });
  };
  const Precision usual = lacking(Precision::kBf16) == nodes.end() ? Precision::kBf16 : Precision::kFp16;
  const auto precision = read_choice<Precision>(training, "precision", published.value_or(usual));
  if (const auto group = lacking(precision); group != nodes.end()) {
    training.fail("precision", fmt::format("the {} has no {} units; use {}", (*group)->node.gpu.name,
                                           spelling(precision), spelling(usual)));
  }
  if (precision >= Precision::kFp8 && !is_transformer(run.model)) {
    training.fail("precision", "only transformers are simulated below 16 bits; use bf16");
  }
}

Software read_software(Fields& fields, Software software) {
  software.attention_kernel =
      fields.choice<AttentionKernel>("attention_kernel", {"flash1", "flash2", "flash3"}, software.attention_kernel);
  for (const auto& [key, flag] : {std::pair{"fused_elementwise", &Software::fused_elementwise},
                                  {"fused_norm", &Software::fused_norm},
                                  {"fused_gelu", &Software::fused_gelu},
                                  {"fused_projections", &Software::fused_projections},
                                  {"window_kernel", &Software::window_kernel},
                                  {"pad_vocabulary", &Software::pad_vocabulary},
                                  {"in_place_loss", &Software::in_place_loss},
                                  {"gradient_buffers", &Software::gradient_buffers},
                                  {"saves_gathered_input", &Software::saves_gathered_input},
                                  {"expandable_segments", &Software::expandable_segments},
                                  {"clip_gradients", &Software::clip_gradients},
                                  {"fp8_weight_cache", &Software::fp8_weight_cache},
                                  {"fp8_activation_input", &Software::fp8_activation_input},
                                  {"frees_sent_output", &Software::frees_sent_output},
                                  {"fused_accumulation", &Software::fused_accumulation},
                                  {"fused_loss", &Software::fused_loss},
                                  {"fused_optimizer", &Software::fused_optimizer},
                                  {"selective_products", &Software::selective_gemms},
                                  {"recompute_stops_early", &Software::recompute_stops_early},
                                  {"dropout", &Software::dropout},
                                  {"fp32_gradients", &Software::fp32_gradients},
                                  {"tf32", &Software::tf32},
                                  {"overlap_gradients", &Software::overlap_gradients},
                                  {"overlap_parameters", &Software::overlap_parameters},
                                  {"overlap_pipeline", &Software::overlap_pipeline},
                                  {"overlap_experts", &Software::overlap_experts},
                                  {"dispatch_by_node", &Software::dispatch_by_node},
                                  {"fp8_dispatch", &Software::fp8_dispatch},
                                  {"grouped_experts", &Software::grouped_experts},
                                  {"compile", &Software::compile},
                                  {"fp8_gather", &Software::fp8_gather},
                                  {"chunked_loss", &Software::chunked_loss}}) {
    software.*flag = fields.boolean(key, software.*flag);
  }
  software.overlap_tensor =
      fields.choice<TensorOverlap>("overlap_tensor", {"none", "backward", "full"}, software.overlap_tensor);
  software.cuda_graphs = read_choice<CudaGraphs>(fields, "cuda_graphs", software.cuda_graphs);
  software.units_per_layer = fields.integer("units_per_layer", {1, 64}, software.units_per_layer);
  software.bucket = fields.bytes("bucket", {1024, 1e12}, software.bucket);
  software.launch_time = seconds(fields.seconds("launch_time", {0, 1}, in_seconds(software.launch_time)));
  software.call_jitter = seconds(fields.seconds("call_jitter", {0, 1}, in_seconds(software.call_jitter)));
  return software;
}

void add_defaults(const std::string& list, int year, Json& defaults) {
  static const Json kFrameworks = embedded_json("workloads/data/frameworks.json");
  for (const Json& entry : kFrameworks.at(list)) {
    if (entry.contains("from")) {
      add_defaults(entry["from"], year, defaults);
    } else if (entry.value("since", 0) <= year) {
      defaults.update(entry);
    }
  }
}

// `written` is the scenario's own `software`: some defaults follow from what it says.
Software default_software(Json defaults, Fields& written, const TrainingRun& run, const Constants& constants) {
  if (written.boolean("compile", defaults["compile"].get<bool>())) add_defaults("compiled", 0, defaults);
  Fields fields(defaults, "frameworks.json");
  Software software = read_software(fields, {.bucket = mebibytes(1)});
  // Sums in fp16 are scaled instead, and pure 16-bit training has none in 32 bits.
  if (run.precision == Precision::kFp16 || run.weights == Weights::kPure) software.fp32_gradients = false;
  if (run.precision < Precision::kFp8) software.fp8_gather = false;
  if (!defaults.contains("bucket")) {
    const bool is_wide = written.boolean("fp32_gradients", software.fp32_gradients);
    const auto bytes_of = [&](const char* key) {
      return Bytes(checked_round(defaults[key].get<double>() * (is_wide ? sizeof(float) : run.weight_bytes())));
    };
    const Software::UsualBucket usual{bytes_of("bucket_parameters"), bytes_of("bucket_parameters_per_rank")};
    software.bucket = usual.among(run.data_ranks());
    if (!written.has("bucket")) software.usual_bucket = usual;
  }
  // An eager operator is many kernels, with little Python around each.
  const bool is_fused = written.boolean("fused_elementwise", software.fused_elementwise);
  software.launch_time =
      constants.duration(is_fused ? defaults["launch_constant"].get<std::string>() : "software.eager_launch_time");
  if (!defaults.contains("call_jitter")) software.call_jitter = constants.duration("software.call_jitter");
  return software;
}

bool read_fused_attention(Fields& training, bool is_usual, const Gpu& oldest, Warnings& warnings) {
  const bool can_fuse = has_fused_attention(oldest);
  const bool is_asked = training.choice<int>("attention", {"flash", "unfused"}, is_usual && can_fuse ? 0 : 1) == 0;
  if (!is_asked || can_fuse) return is_asked;
  warnings.push_back(
      {Warning::Code::kAdjusted,
       fmt::format("training.attention: FlashAttention does not run on the {}, so it is unfused", oldest.name)});
  training.record("attention", "unfused");
  return false;
}

void read_update(Fields& training, const DescribedModel& model, TrainingRun& run) {
  run.weights = read_choice<Weights>(training, "weights", Weights::kMixed);
  run.optimizer = read_choice<Optimizer>(training, "optimizer", model.optimizer);
  const bool is_narrow = run.weights == Weights::kPure && run.precision != Precision::kFp32;
  run.optimizer_state = read_choice<OptimizerState>(training, "optimizer_state",
                                                    is_narrow ? OptimizerState::kBf16 : OptimizerState::kFp32);
  if (training.has("lora")) run.lora_rank = training.object("lora").integer("rank", {1, 4096});
  if (is_transformer(run.model)) return;
  if (run.lora_rank > 0) training.fail("lora", "it is simulated only for transformers; leave it out");
  if (run.optimizer == Optimizer::kMuon)
    training.fail("optimizer", "muon is simulated only for transformers; use adam or sgd");
  for (const char* key : {"recompute_layers", "recompute_modules"}) {
    if (training.has(key)) training.fail(key, "it is simulated only for transformers; leave it out");
  }
}

Offload read_offload(Fields& list) {
  Offload offload;
  const std::array parts{&offload.parameters, &offload.gradients, &offload.optimizer, &offload.activations};
  for (const std::string& index : list.keys()) {
    *parts[list.choice<size_t>(index, {"params", "grads", "optimizer", "activations"})] = true;
  }
  return offload;
}

RecomputedModules read_recomputed_modules(Fields& list) {
  RecomputedModules modules;
  const std::array parts{&modules.core_attn,   &modules.layernorm, &modules.moe_act,
                         &modules.mla_up_proj, &modules.mlp,       &modules.moe};
  for (const std::string& index : list.keys()) {
    *parts[list.choice<size_t>(index, {"core_attn", "layernorm", "moe_act", "mla_up_proj", "mlp", "moe"})] = true;
  }
  return modules;
}

}  // namespace

Names names_of(CudaGraphs /*any*/) { return {"none", "partial", "full"}; }
Names names_of(Framework /*any*/) {
  return {"megatron", "megatron-deepspeed", "deepspeed", "fsdp", "ddp", "other", "torchtitan", "transformers"};
}
Names names_of(Optimizer /*any*/) { return {"adam", "sgd", "muon"}; }
Names names_of(OptimizerState /*any*/) { return {"fp32", "bf16", "8bit"}; }
Names names_of(Precision /*any*/) { return {"fp32", "fp16", "bf16", "fp8", "mxfp8", "nvfp4"}; }
Names names_of(Weights /*any*/) { return {"mixed", "autocast", "pure"}; }

void read_stack(Fields& training, const DescribedModel& model, const std::vector<const NodeGroup*>& nodes,
                const Constants& constants, TrainingRun& run, Warnings& warnings) {
  const auto age = [](const NodeGroup* group) { return group->node.gpu.sm_version; };
  const Gpu& oldest = std::ranges::min(nodes, {}, age)->node.gpu;
  const Gpu& newest = std::ranges::max(nodes, {}, age)->node.gpu;
  // Transformer Engine and FlashAttention 2, and with them the later stacks, need Ampere.
  constexpr int kLastYearBeforeAmpere = 2023;
  const bool runs_current_stacks = newest_attention_kernel(oldest) > AttentionKernel::kFlash1;
  const int year = training.integer("software_year", {2015, 2100},
                                    runs_current_stacks ? kCurrentSoftwareYear : kLastYearBeforeAmpere);
  Json defaults = Json::object();
  add_defaults(spelling(run.framework), year, defaults);

  read_precision(training, nodes, model.precision, run);
  read_update(training, model, run);
  const bool usually_fuses = defaults["attention"] == "flash" && run.precision != Precision::kFp32;
  run.fused_attention = read_fused_attention(training, usually_fuses, oldest, warnings);
  if (training.has("recompute_layers")) run.recompute_layers = training.integer("recompute_layers", {0, 4096});
  if (training.has("recompute_modules"))
    run.recompute_modules = read_recomputed_modules(training.list("recompute_modules"));
  run.offload = read_offload(training.list("offload"));
  Fields& written = training.object("software");
  Software usual = default_software(std::move(defaults), written, run, constants);
  usual.attention_kernel = std::min(usual.attention_kernel, newest_attention_kernel(newest));
  run.software = read_software(written, usual);
}

}  // namespace gradwire
