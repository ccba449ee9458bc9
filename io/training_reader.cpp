#include "io/training_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/model_reader.h"
#include "io/names.h"
#include "io/terms_reader.h"

namespace gradwire {
namespace {

constexpr Range kDegrees{1, 1 << 20};
constexpr int64_t kUsualBatchTokens = 1 << 22;

// Sets the run's GPUs, and returns the group of each node that holds some of them.
std::vector<const NodeGroup*> read_gpus(Fields& training, const ClusterDescription& cluster,
                                        const std::vector<int>& nodes, TrainingRun& run) {
  int64_t available = 0;
  for (const int node : nodes) available += cluster.group_of(node).node.gpus;
  run.gpus = training.integer("gpus", {1, 1 << 24}, available);
  if (run.gpus > available) {
    training.fail("gpus", fmt::format("the cluster's {} nodes have {} GPUs; use at most that, or raise cluster.nodes",
                                      nodes.size(), available));
  }
  std::vector<const NodeGroup*> used;
  for (int held = 0; held < run.gpus; held += used.back()->node.gpus)
    used.push_back(&cluster.group_of(nodes[used.size()]));
  return used;
}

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
  layout.schedule = read_choice<Schedule>(training, "schedule", Schedule::kOneForwardOneBackward);
  layout.sharding = read_choice<Sharding>(training, "sharding", usual_sharding(framework));
  if (layout.sharding == Sharding::kHybrid || training.has("shard_group")) {
    const int in_node = std::gcd(std::max(1, gpus_per_node / layout.tp), std::max(1, run.gpus / layout.tp / layout.pp));
    layout.shard_group = training.integer("shard_group", kDegrees, in_node);
    if (layout.sharding == Sharding::kNone && layout.shard_group > 1)
      training.fail("shard_group", "nothing is sharded; leave it out, or use sharding hybrid");
  }
  layout.recompute = read_choice<Recompute>(training, "recompute", Recompute::kNone);
  layout.sequence_parallel = training.boolean("sequence_parallel", false);
  run.embeddings_count_as_layers = training.boolean("embeddings_count_as_layers", false);
  if (!training.has("layers_per_stage")) return;
  Fields& layers = training.list("layers_per_stage");
  for (const std::string& stage : layers.keys()) run.layers_per_stage.push_back(layers.integer(stage, {0, 4096}));
}

void read_batch(Fields& training, const DescribedModel& model, TrainingWorkload& workload) {
  TrainingRun& run = workload.run;
  workload.counts_tokens = is_transformer(run.model) || training.has("seq_len");
  if (workload.counts_tokens)
    run.seq_len =
        training.integer("seq_len", {1, is_transformer(run.model) ? 0x1p24 : 1}, model.seq_len.value_or(2048));
  const int64_t dp = std::max(1, run.gpus / run.layout.tp / run.layout.pp / run.layout.cp);
  constexpr Range kBatches{1, 1e12};
  int64_t micro_batch = model.micro_batch.value_or(1);
  const bool grows = model.micro_batch || !is_transformer(run.model);
  if (grows && training.has("global_batch"))
    micro_batch = std::clamp<int64_t>(training.integer("global_batch", kBatches) / dp, 1, 1 << 24);
  run.layout.micro_batch = training.integer("micro_batch", {1, 1 << 24}, micro_batch);

  const int64_t round = dp * run.layout.micro_batch;
  workload.batch_is_published = model.global_batch.has_value();
  workload.usual_batch =
      model.global_batch.value_or(grows ? round : std::bit_ceil<uint64_t>(kUsualBatchTokens / run.seq_len));
  run.global_batch = training.integer("global_batch", kBatches, ceil_div(workload.usual_batch, round) * round);
}

std::set<LayoutKey> given_layout_keys(Fields& training) {
  std::set<LayoutKey> given;
  const Names names = names_of(LayoutKey());
  for (size_t key = 0; key < names.size(); ++key) {
    if (training.has(names[key])) given.insert(static_cast<LayoutKey>(key));
  }
  return given;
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

TrainingWorkload read_training(Fields& training, const ClusterDescription& cluster, const std::vector<int>& nodes) {
  TrainingWorkload workload;
  TrainingRun& run = workload.run;
  const DescribedModel model = read_model(training, workload.warnings);
  if (!training.is_object("model")) workload.model_name = model.name;
  run.model = model.model;
  const std::vector<const NodeGroup*> used = read_gpus(training, cluster, nodes, run);

  const auto framework = workload.framework = read_choice<Framework>(training, "framework", model.framework);
  const int year = training.integer("software_year", {2015, 2100}, kCurrentSoftwareYear);
  const int gpus_per_node = used.front()->node.gpus;
  run.nvlink_domain_gpus = std::max(gpus_per_node, cluster.spec.nvlink_domain);
  read_layout(training, framework, gpus_per_node, run);
  read_batch(training, model, workload);
  workload.given = given_layout_keys(training);
  read_precision(training, used, model.precision, run);
  const bool can_fuse = year >= 2022 && run.precision != Precision::kFp32;
  run.fused_attention = training.choice<int>("attention", {"flash", "unfused"}, can_fuse ? 0 : 1) == 0;
  run.optimizer = read_choice<Optimizer>(training, "optimizer", model.optimizer);
  run.offload = read_offload(training.list("offload"));
  run.software =
      read_software(training.object("software"), default_software(framework, year, run.precision, cluster.constants));
  run.balance = training.boolean("balance", true);
  run.jitter = training.number("jitter", {0, 0.5}, 0);
  if (expert_count(run.model) > 0) run.expert_load_spread = training.number("expert_load_spread", {0, 4}, 0.05);
  workload.terms = read_terms(training, run, used);
  // A misspelt key may be why the layout is wrong.
  training.finish();
  if (const std::optional<LayoutRefusal> refusal = layout_refusal(run))
    workload.layout_error = training.error(refusal->key, refusal->advice);
  return workload;
}

}  // namespace gradwire
