#include "io/software_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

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
  return software;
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
                const Constants& constants, TrainingRun& run, Warnings& /*warnings*/) {
  const int year = training.integer("software_year", {2015, 2100}, kCurrentSoftwareYear);
  read_precision(training, nodes, model.precision, run);
  run.weights = read_choice<Weights>(training, "weights", Weights::kMixed);
  const bool can_fuse = year >= 2022 && run.precision != Precision::kFp32;
  run.fused_attention = training.choice<int>("attention", {"flash", "unfused"}, can_fuse ? 0 : 1) == 0;
  run.optimizer = read_choice<Optimizer>(training, "optimizer", model.optimizer);
  run.optimizer_state = read_choice<OptimizerState>(training, "optimizer_state", OptimizerState::kFp32);
  if (training.has("lora")) run.lora_rank = training.object("lora").integer("rank", {1, 4096});
  if (training.has("recompute_layers")) run.recompute_layers = training.integer("recompute_layers", {0, 4096});
  if (training.has("recompute_modules"))
    run.recompute_modules = read_recomputed_modules(training.list("recompute_modules"));
  run.offload = read_offload(training.list("offload"));
  run.software =
      read_software(training.object("software"), default_software(run.framework, year, run.precision, constants));
}

}  // namespace gradwire
