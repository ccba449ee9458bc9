#include "scenario/training_keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "scenario/training_model.h"

namespace gradwire {
namespace {

constexpr Range kDegrees{1, 1 << 20};
constexpr int64_t kUsualBatchTokens = 1 << 22;

std::vector<GpuId> read_gpus(Fields& training, const Context& context) {
  std::vector<GpuId> gpus;
  for (const int node : context.nodes) {
    const int count = context.cluster.node(node).spec().gpus;
    for (int i = 0; i < count; ++i) gpus.push_back(context.cluster.first_gpu(node) + i);
  }
  const int64_t wanted = training.integer("gpus", {1, 1 << 24}, gpus.size());
  if (wanted > std::ssize(gpus)) {
    training.fail("gpus", fmt::format("the cluster's {} nodes have {} GPUs; use at most that, or raise cluster.nodes",
                                      context.nodes.size(), gpus.size()));
  }
  gpus.resize(wanted);
  return gpus;
}

void read_precision(Fields& training, const Cluster& cluster, std::optional<Precision> published,
                    TrainingSection& section) {
  TrainingRun& run = section.run;
  const auto lacking = [&](Precision precision) {
    run.precision = precision;
    return std::ranges::find_if(section.gpus, [&](GpuId id) {
      const Gpu& gpu = cluster.gpu(id);
      return gpu.peak(run.layer_format(gpu)) == FlopRate() || gpu.peak(run.plain_format(gpu)) == FlopRate();
    });
  };
  const Precision usual = lacking(Precision::kBf16) == section.gpus.end() ? Precision::kBf16 : Precision::kFp16;
  const auto precision = training.choice<Precision>("precision", precision_names(), published.value_or(usual));
  if (const auto gpu = lacking(precision); gpu != section.gpus.end()) {
    training.fail("precision", fmt::format("the {} has no {} units; use {}", cluster.gpu(*gpu).name,
                                           precision_names()[static_cast<size_t>(precision)],
                                           precision_names()[static_cast<size_t>(usual)]));
  }
  if (precision >= Precision::kFp8 && std::holds_alternative<BlockList>(run.model)) {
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
                                  {"selective_products", &Software::selective_products},
                                  {"recompute_stops_early", &Software::recompute_stops_early},
                                  {"dropout", &Software::dropout},
                                  {"fp32_gradients", &Software::fp32_gradients},
                                  {"tf32", &Software::tf32},
                                  {"overlap_gradients", &Software::overlap_gradients},
                                  {"overlap_parameters", &Software::overlap_parameters},
                                  {"overlap_pipeline", &Software::overlap_pipeline},
                                  {"overlap_experts", &Software::overlap_experts},
                                  {"dispatch_by_node", &Software::dispatch_by_node}}) {
    software.*flag = fields.boolean(key, software.*flag);
  }
  software.overlap_tensor =
      fields.choice<TensorOverlap>("overlap_tensor", {"none", "backward", "full"}, software.overlap_tensor);
  software.units_per_layer = fields.integer("units_per_layer", {1, 64}, software.units_per_layer);
  software.bucket = fields.bytes("bucket", {1024, 1e12}, software.bucket);
  software.launch_time = seconds(fields.seconds("launch_time", {0, 1}, in_seconds(software.launch_time)));
  return software;
}

Sharding usual_sharding(Framework framework) {
  if (framework == Framework::kDdp) return Sharding::kNone;
  return framework == Framework::kFsdp ? Sharding::kZero3 : Sharding::kZero1;
}

void read_layout(Fields& training, Framework framework, int gpus_per_node, TrainingRun& run) {
  Layout& layout = run.layout;
  if (std::ranges::count(training.keys(), "dp") > 0)
    training.fail("dp", "it follows from the others, as gpus / (tp x pp x cp); leave it out");
  for (const auto& [key, degree] : {std::pair{"tp", &layout.tp},
                                    {"pp", &layout.pp},
                                    {"vpp", &layout.vpp},
                                    {"cp", &layout.cp},
                                    {"ep", &layout.ep}}) {
    *degree = training.integer(key, kDegrees, 1);
  }
  layout.schedule = training.choice<Schedule>("schedule", schedule_names(), Schedule::kOneForwardOneBackward);
  layout.sharding = training.choice<Sharding>("sharding", sharding_names(), usual_sharding(framework));
  if (layout.sharding == Sharding::kHybrid || training.has("shard_group")) {
    const int in_node = std::gcd(std::max(1, gpus_per_node / layout.tp), std::max(1, run.gpus / layout.tp / layout.pp));
    layout.shard_group = training.integer("shard_group", kDegrees, in_node);
    if (layout.sharding == Sharding::kNone && layout.shard_group > 1)
      training.fail("shard_group", "nothing is sharded; leave it out, or use sharding hybrid");
  }
  layout.recompute = training.choice<Recompute>("recompute", recompute_names(), Recompute::kNone);
  layout.sequence_parallel = training.boolean("sequence_parallel", false);
  run.embeddings_count_as_layers = training.boolean("embeddings_count_as_layers", false);
  if (!training.has("layers_per_stage")) return;
  Fields& layers = training.list("layers_per_stage");
  for (const std::string& stage : layers.keys()) run.layers_per_stage.push_back(layers.integer(stage, {0, 4096}));
}

void read_batch(Fields& training, const DescribedModel& model, TrainingSection& section,
                std::vector<std::string>& warnings) {
  TrainingRun& run = section.run;
  const bool is_transformer = std::holds_alternative<Transformer>(run.model);
  if (is_transformer || training.has("seq_len")) {
    run.seq_len = training.integer("seq_len", {1, is_transformer ? 0x1p24 : 1}, model.seq_len.value_or(2048));
  }
  const int64_t dp = std::max(1, run.gpus / run.layout.tp / run.layout.pp / run.layout.cp);
  constexpr Range kBatches{1, 1e12};
  int64_t micro_batch = model.micro_batch.value_or(1);
  const bool grows = model.micro_batch || !is_transformer;
  if (grows && training.has("global_batch"))
    micro_batch = std::clamp<int64_t>(training.integer("global_batch", kBatches) / dp, 1, 1 << 24);
  run.layout.micro_batch = training.integer("micro_batch", {1, 1 << 24}, micro_batch);

  const int64_t round = dp * run.layout.micro_batch;
  const int64_t usual =
      model.global_batch.value_or(grows ? round : std::bit_ceil<uint64_t>(kUsualBatchTokens / run.seq_len));
  run.global_batch = training.integer("global_batch", kBatches, ceil_div(usual, round) * round);
  if (training.has("global_batch")) return;
  section.usual_batch = usual;
  if (model.global_batch && run.global_batch != usual) {
    warnings.push_back(
        fmt::format("training.global_batch: the published {} does not divide among {} replicas, so {} is used", usual,
                    dp, run.global_batch));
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

}  // namespace

TrainingSection read_training(Fields& training, const Context& context) {
  Warnings warnings;
  const DescribedModel model = read_model(training, warnings);
  for (const Warning& warning : warnings) context.warnings.push_back(warning.text);
  // Apart, because GCC 12 destroys a nested aggregate twice if a later initialiser throws.
  std::vector<GpuId> gpus = read_gpus(training, context);
  TrainingSection section{model.name, {model.model}, std::move(gpus)};
  TrainingRun& run = section.run;
  run.gpus = static_cast<int>(section.gpus.size());

  const auto framework = training.choice<Framework>("framework", framework_names(), model.framework);
  section.framework = framework;
  const int year = training.integer("software_year", {2015, 2100}, kCurrentSoftwareYear);
  const int gpus_per_node = context.cluster.node(context.nodes.front()).spec().gpus;
  run.island_gpus = std::max(gpus_per_node, context.cluster.spec().nvlink_domain);
  read_layout(training, framework, gpus_per_node, run);
  read_batch(training, model, section, context.warnings);
  read_precision(training, context.cluster, model.precision, section);
  const bool can_fuse = year >= 2022 && run.precision != Precision::kFp32;
  run.fused_attention = training.choice<int>("attention", {"flash", "unfused"}, can_fuse ? 0 : 1) == 0;
  run.optimizer = training.choice<Optimizer>("optimizer", optimizer_names(), model.optimizer);
  run.offload = read_offload(training.list("offload"));
  run.software =
      read_software(training.object("software"), default_software(framework, year, run.precision, context.constants));
  run.balance = training.boolean("balance", true);
  run.jitter = training.number("jitter", {0, 0.5}, 0);
  const auto* transformer = std::get_if<Transformer>(&run.model);
  if (transformer != nullptr && transformer->experts > 0) {
    run.expert_load_spread = training.number("expert_load_spread", {0, 4}, 0.05);
  }
  return section;
}

}  // namespace gradwire
