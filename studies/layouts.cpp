#include "studies/layouts.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "scenario/cluster_reader.h"
#include "scenario/network_reader.h"
#include "scenario/training.h"
#include "scenario/training_costs.h"
#include "scenario/training_keys.h"
#include "sim/error.h"
#include "workloads/training/bound.h"

namespace gradwire {
namespace {

// Beyond these, nothing has been seen to gain: the search leaves them to whoever asks by name.
constexpr int kWidestTensorGroup = 16;
constexpr int kDeepestPipeline = 64;
constexpr int kMostChunks = 12;
constexpr int64_t kShortestContextShare = 4096;
constexpr int64_t kMostMicroBatchTokens = 65536;
constexpr std::array kHybridGroups{8, 64};

// Keeps values that are about twice the last one kept, or more.
std::vector<int> thinned(const std::vector<int>& values) {
  std::vector<int> kept;
  for (const int value : values) {
    if (kept.empty() || value >= 1.9 * kept.back()) kept.push_back(value);
  }
  return kept;
}

class LayoutLister {
 public:
  LayoutLister(const Json& written, const TrainingSection& section, const Context& context)
      : written_(written),
        section_(section),
        given_(section.run.layout),
        context_(context),
        transformer_(std::get_if<Transformer>(&section.run.model)) {}

  std::vector<LayoutCandidate> list(int64_t global_batch, const Workers& workers) const {
    const std::vector<Layout> splits = all_splits();
    std::vector<std::vector<LayoutCandidate>> found(splits.size());
    parallel_for(
        splits.size(),
        [&](size_t i) {
          // Constants note what is read, so each thread has its own.
          const Constants constants = context_.constants;
          TrainingRun run = section_.run;
          run.layout = splits[i];
          run.global_batch = batch_near(global_batch, run.dp());
          for (const Layout& layout : shardings_of(splits[i])) {
            run.layout = layout;
            add_micro_batches(run, constants, found[i]);
          }
        },
        workers);
    std::vector<LayoutCandidate> all;
    for (const std::vector<LayoutCandidate>& some : found) all.insert(all.end(), some.begin(), some.end());
    std::ranges::stable_sort(all, {}, &LayoutCandidate::least_sample_seconds);
    return all;
  }

 private:
  bool is_given(const char* key) const { return written_.contains(key) && !written_[key].is_null(); }
  bool is_plain() const { return transformer_ == nullptr || section_.framework == Framework::kDdp; }

  // A batch that the user did not give may move a little, so that an odd number of GPUs has good layouts too.
  int64_t batch_near(int64_t batch, int64_t dp) const {
    if (!section_.usual_batch || dp == 0) return batch;
    const int64_t nearest = (batch + dp / 2) / dp * dp;
    return std::abs(nearest - batch) <= batch / 16 ? nearest : batch;
  }

  std::vector<int> degrees(const char* key, int given, int64_t dividing, int64_t largest) const {
    if (is_given(key) || is_plain()) return {given};
    return divisors_of(dividing, std::max<int64_t>(1, largest));
  }

  // Chunks should come out equal, with the embedding and the head counted as layers or not.
  std::vector<int> chunk_counts(int pp) const {
    if (is_given("vpp") || pp == 1 || is_plain()) return {given_.vpp};
    const int layers = transformer_->layers;
    std::vector<int> counts{1};
    for (int vpp = 2; vpp <= kMostChunks && pp * vpp <= layers + 2; ++vpp) {
      if (ceil_div(layers, int64_t{pp} * vpp) * pp * vpp - layers <= std::max(2, layers / 16)) counts.push_back(vpp);
    }
    return thinned(counts);
  }

  std::vector<int> pipeline_depths(int ranks) const {
    const std::vector<int>& layers = section_.run.layers_per_stage;
    if (!is_given("pp") && !layers.empty()) return {static_cast<int>(layers.size())};
    return degrees("pp", given_.pp, ranks, std::min(kDeepestPipeline, layer_count(section_.run.model)));
  }

  std::vector<Layout> all_splits() const {
    const TrainingRun& run = section_.run;
    const int64_t experts = transformer_ != nullptr ? std::max<int64_t>(1, transformer_->experts) : 1;

    std::vector<Layout> splits;
    Layout layout = given_;
    const auto add_rest = [&](int ranks) {
      for (const int cp : thinned(degrees("cp", given_.cp, ranks, run.seq_len / kShortestContextShare))) {
        for (const int ep : degrees("ep", given_.ep, std::gcd(ranks, experts), experts)) {
          for (const int vpp : chunk_counts(layout.pp)) {
            layout.cp = cp;
            layout.ep = ep;
            layout.vpp = vpp;
            splits.push_back(layout);
          }
        }
      }
    };
    for (const int tp : degrees("tp", given_.tp, run.gpus, std::min(run.island_gpus, kWidestTensorGroup))) {
      layout.tp = tp;
      if (!is_given("sequence_parallel")) layout.sequence_parallel = tp > 1;
      for (const int pp : pipeline_depths(std::max(1, run.gpus / tp))) {
        layout.pp = pp;
        add_rest(std::max(1, run.gpus / tp / pp));
      }
    }
    return splits;
  }

  // ZeRO-1 moves no more than plain data parallelism does. ZeRO-3 gathers for every micro-batch, which rules out
  // pipelines.
  std::vector<Layout> shardings_of(Layout layout) const {
    if (is_given("sharding") || is_plain()) return {layout};
    std::vector<Layout> layouts;
    const auto add = [&](Sharding sharding, int group) {
      layouts.push_back(layout);
      layouts.back().sharding = sharding;
      layouts.back().shard_group = is_given("shard_group") ? given_.shard_group : group;
    };
    const int ranks = section_.run.gpus / layout.tp / layout.pp;
    if (section_.framework != Framework::kFsdp || layout.pp > 1) add(Sharding::kZero1, 0);
    if (layout.pp > 1 && !section_.run.offload.parameters) return layouts;
    if (ranks > 1 || layouts.empty() || section_.run.offload.parameters) add(Sharding::kZero3, 0);
    for (const int group : kHybridGroups) {
      if (group < ranks && !is_given("shard_group")) add(Sharding::kHybrid, group);
    }
    return layouts;
  }

  void add_micro_batches(TrainingRun& run, const Constants& constants, std::vector<LayoutCandidate>& found) const {
    std::vector<int> sizes{static_cast<int>(given_.micro_batch)};
    if (!is_given("micro_batch") && run.dp() > 0) {
      const int64_t each = std::max<int64_t>(1, run.global_batch / run.dp());
      const std::vector<int> divisors = divisors_of(
          each, is_plain() ? 1 << 24 : std::max<int64_t>(1, kMostMicroBatchTokens * run.layout.cp / run.seq_len));
      sizes = thinned(divisors);
      if (sizes.back() != divisors.back()) sizes.push_back(divisors.back());
    }
    for (const int size : sizes) {
      run.layout.micro_batch = size;
      if (find_fault(run)) continue;
      found.push_back(least_recomputation(run, constants));
      if (!found.back().fits()) return;
    }
  }

  // Recomputation only ever costs time, so the least that fits is the best.
  LayoutCandidate least_recomputation(TrainingRun& run, const Constants& constants) const {
    LayoutCandidate candidate;
    for (const Recompute recompute : {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
      if (is_given("recompute") && recompute != given_.recompute) continue;
      run.layout.recompute = recompute;
      const Placement placement = place(run, context_.cluster, section_.gpus, constants);
      const Memory& memory = placement.memory;
      candidate = {run.layout, run.global_batch, least_step_seconds(run, placement, context_.cluster),
                   memory.total() / memory.capacity};
      if (candidate.fits()) break;
    }
    return candidate;
  }

  const Json& written_;
  const TrainingSection& section_;
  const Layout& given_;
  const Context& context_;
  const Transformer* transformer_;
};

}  // namespace

std::vector<LayoutCandidate> candidate_layouts(const Json& scenario, const Workers& workers) {
  Fields fields(scenario, "");
  if (!fields.is_object("training")) throw InputError("choosing a layout needs a scenario with \"training\"");
  const ClusterSection hardware = read_cluster(fields, training_gpus(scenario["training"]));
  const NetworkOptions options = read_network_options(fields, hardware.nccl_version);
  const Cluster cluster(hardware.spec);
  Network network(cluster, hardware.constants, options);
  std::vector<int> nodes(cluster.node_count());
  std::iota(nodes.begin(), nodes.end(), 0);
  std::vector<std::string> warnings;
  const Context context{cluster,      hardware.constants,
                        network,      read_placement(fields, nodes, cluster.node_count(), options.seed),
                        options.seed, {},
                        warnings};

  Fields& training = fields.object("training");
  const TrainingSection section = read_training(training, context);
  const RunCosts costs(training, section.run, section.gpus, context);
  fields.finish();

  const LayoutLister lister(scenario["training"], section, context);
  const int64_t batch = section.run.global_batch;
  std::vector<LayoutCandidate> candidates = lister.list(section.usual_batch.value_or(batch), workers);
  if (section.usual_batch.value_or(batch) != batch && std::ranges::none_of(candidates, &LayoutCandidate::fits))
    candidates = lister.list(batch, workers);
  if (!candidates.empty()) return candidates;
  const LayoutFault fault =
      find_fault(section.run).value_or(LayoutFault{"gpus", "no layout is possible; give tp and pp"});
  training.fail(fault.key, fault.advice);
}

Json layout_keys(const LayoutCandidate& candidate) {
  const Layout& layout = candidate.layout;
  Json keys{{"global_batch", candidate.global_batch},
            {"micro_batch", layout.micro_batch},
            {"tp", layout.tp},
            {"pp", layout.pp},
            {"vpp", layout.vpp},
            {"cp", layout.cp},
            {"ep", layout.ep},
            {"sharding", sharding_names()[static_cast<size_t>(layout.sharding)]},
            {"recompute", recompute_names()[static_cast<size_t>(layout.recompute)]},
            {"sequence_parallel", layout.sequence_parallel}};
  if (layout.shard_group > 0) keys["shard_group"] = layout.shard_group;
  return keys;
}

}  // namespace gradwire
