#include "io/training_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/model_reader.h"
#include "io/names.h"
#include "io/software_reader.h"
#include "io/terms_reader.h"
#include "workloads/training/caveats.h"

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

void read_site_keys(Fields& training, const ClusterDescription& cluster, const std::vector<int>& nodes,
                    TrainingRun& run) {
  std::map<int, int> gpus_at;
  const int node_count = cluster.node_count();
  for (int left = run.gpus, next = 0; cluster.spec.sites.count > 1 && left > 0; ++next) {
    const int gpus = std::min(left, cluster.group_of(nodes[next]).node.gpus);
    gpus_at[cluster.spec.sites.site_of(nodes[next], node_count)] += gpus;
    left -= gpus;
  }
  for (const auto& [site, gpus] : gpus_at) {
    if (gpus_at.size() > 1) run.site_gpus.push_back(gpus);
  }
  if (run.sites() > 1 || training.has("sync_every")) run.sync_every = training.integer("sync_every", {1, 1e6}, 1);
  if (run.sites() == 1 && !training.has("across_sites")) return;
  run.layout.across_sites =
      read_choice<SiteSplit>(training, "across_sites", run.sync_every > 1 ? SiteSplit::kData : SiteSplit::kPipeline);
}

Sharding usual_sharding(Framework framework) {
  if (framework == Framework::kDdp || framework == Framework::kTransformers) return Sharding::kNone;
  return framework == Framework::kFsdp || framework == Framework::kTorchtitan ? Sharding::kZero3 : Sharding::kZero1;
}

void read_layout(Fields& training, int gpus_per_node, TrainingRun& run) {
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
  // Left out, it follows tp, and the resolved scenario leaves it out too.
  if (training.has("etp")) layout.etp = training.integer("etp", kDegrees);
  run.cp_method = read_choice<ContextMethod>(training, "cp_method", ContextMethod::kRing);
  layout.schedule = read_choice<Schedule>(training, "schedule", Schedule::kOneForwardOneBackward);
  layout.sharding = read_choice<Sharding>(training, "sharding", usual_sharding(run.framework));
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

// DeepEP cannot use NVLink between nodes, which is what HybridEP was written for.
Dispatcher usual_dispatcher(const TrainingRun& run, const ClusterSpec& cluster, const NodeSpec& node) {
  if (!run.software.dispatch_by_node || !can_run_deepep(cluster, node)) return Dispatcher::kAllToAll;
  return run.nvlink_domain_gpus > node.gpus ? Dispatcher::kHybridEp : Dispatcher::kDeepEp;
}

// If n tokens each choose a given expert with probability p = k / E, its load has the relative deviation
// sqrt((1/p - 1) / n). Neighbouring tokens choose alike, so n is far smaller than a micro-batch.
double usual_load_spread(const Transformer& model, const Constants& constants) {
  for (const TransformerLayer& layer : model.decoder_layers) {
    const auto* mixture = std::get_if<MixtureOfExperts>(&layer.feed_forward);
    if (mixture == nullptr) continue;
    const double variance = (1.0 * model.experts / mixture->top_k - 1) / constants.number("experts.independent_tokens");
    return std::round(100 * std::sqrt(variance)) / 100;
  }
  return 0;
}

void read_experts(Fields& training, const ClusterDescription& cluster, const NodeSpec& node, TrainingRun& run) {
  Fields& software = training.object("software");
  run.dispatcher = read_choice<Dispatcher>(software, "dispatcher", usual_dispatcher(run, cluster.spec, node));
  constexpr std::array kInPyTorch{Framework::kFsdp, Framework::kDdp, Framework::kTorchtitan, Framework::kTransformers};
  run.fused_permute = software.boolean("fused_permute", std::ranges::count(kInPyTorch, run.framework) == 0);
  if (expert_count(run.model) == 0) return;
  run.expert_load_spread = training.number("expert_load_spread", {0, 4},
                                           usual_load_spread(std::get<Transformer>(run.model), cluster.constants));
}

// Of the run's first nodes, those that share the first one's NVLink domain.
int gpus_in_first_domain(const ClusterSpec& cluster, const std::vector<int>& nodes, int gpus_per_node) {
  const int domain_nodes = std::max(1, cluster.nvlink_domain / gpus_per_node);
  const auto is_outside = [&](int node) { return node / domain_nodes != nodes.front() / domain_nodes; };
  return gpus_per_node * static_cast<int>(std::ranges::find_if(nodes, is_outside) - nodes.begin());
}

std::set<LayoutKey> given_layout_keys(Fields& training) {
  std::set<LayoutKey> given;
  const Names names = names_of(LayoutKey());
  for (size_t key = 0; key < names.size(); ++key) {
    if (training.has(names[key])) given.insert(static_cast<LayoutKey>(key));
  }
  return given;
}

}  // namespace

TrainingWorkload read_training(Fields& training, const ClusterDescription& cluster, const std::vector<int>& nodes) {
  TrainingWorkload workload;
  TrainingRun& run = workload.run;
  const DescribedModel model = read_model(training, workload.warnings);
  if (!training.is_object("model")) workload.model_name = model.name;
  run.model = model.model;
  const std::vector<const NodeGroup*> used = read_gpus(training, cluster, nodes, run);

  run.framework = workload.framework = read_choice<Framework>(training, "framework", model.framework);
  const int gpus_per_node = used.front()->node.gpus;
  run.nvlink_domain_gpus = gpus_in_first_domain(cluster.spec, nodes, gpus_per_node);
  read_site_keys(training, cluster, nodes, run);
  read_layout(training, gpus_per_node, run);
  read_batch(training, model, workload);
  workload.given = given_layout_keys(training);
  read_stack(training, model, used, cluster.constants, run, workload.warnings);
  read_experts(training, cluster, used.front()->node, run);
  run.balance = training.boolean("balance", true);
  run.jitter = training.number("jitter", {0, 0.5}, 0);
  workload.terms = read_terms(training, run, used);
  // A misspelt key may be why the layout is wrong.
  training.finish();
  if (const std::optional<LayoutRefusal> refusal = layout_refusal(run))
    workload.layout_error = training.error(refusal->key, refusal->advice);
  return workload;
}

}  // namespace gradwire
