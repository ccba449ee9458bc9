#include "studies/layouts.h"

#include <algorithm>
#include <numeric>

#include "sim/error.h"
#include "studies/launch_settings.h"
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

void fit_bucket_to_layout(TrainingRun& run) {
  if (run.software.usual_bucket) run.software.bucket = run.software.usual_bucket->among(run.data_ranks());
}

// Keeps values that are about twice the last one kept, or more.
std::vector<int> thinned(const std::vector<int>& values) {
  std::vector<int> kept;
  for (const int value : values) {
    if (kept.empty() || value >= 1.9 * kept.back()) kept.push_back(value);
  }
  return kept;
}

// A key that the user gave may break a rule in every layout, so those are kept that break no more than they must.
void keep_most_launchable(std::vector<LayoutCandidate>& candidates) {
  if (candidates.empty()) return;
  const auto badness = [](const LayoutCandidate& one) { return std::pair(!one.fits(), one.launch_gaps); };
  const int fewest = std::ranges::min(candidates, {}, badness).launch_gaps;
  std::erase_if(candidates, [&](const LayoutCandidate& candidate) { return candidate.launch_gaps > fewest; });
}

class LayoutLister {
 public:
  LayoutLister(const Scenario& scenario, const Cluster& cluster)
      : training_(scenario.training()),
        given_(training_.run.layout),
        cluster_(cluster),
        constants_(scenario.cluster.constants),
        gpus_(gpus_on(cluster, scenario.nodes, kMostGpus, training_.run.gpus)) {}

  std::vector<LayoutCandidate> list(int64_t global_batch, const Workers& workers) const {
    const std::vector<Layout> splits = all_splits();
    std::vector<std::vector<LayoutCandidate>> found(splits.size());
    parallel_for(
        splits.size(),
        [&](size_t i) {
          // Constants note what is read, so each thread has its own.
          const Constants constants = constants_;
          TrainingRun run = training_.run;
          run.layout = splits[i];
          run.global_batch = batch_near(global_batch, run.dp());
          for (const Layout& layout : with_site_splits(shardings_of(splits[i]))) {
            run.layout = layout;
            add_micro_batches(run, constants, found[i]);
          }
        },
        workers);
    std::vector<LayoutCandidate> all;
    for (const std::vector<LayoutCandidate>& some : found) all.insert(all.end(), some.begin(), some.end());
    keep_most_launchable(all);
    std::ranges::stable_sort(all, {}, &LayoutCandidate::least_sample_seconds);
    return all;
  }

 private:
  using enum LayoutKey;

  bool is_given(LayoutKey key) const { return training_.given.contains(key); }
  bool is_plain() const { return !is_transformer(training_.run.model) || training_.framework == Framework::kDdp; }

  // A batch that the user did not give may move a little, so that an odd number of GPUs has good layouts too.
  int64_t batch_near(int64_t batch, int64_t dp) const {
    if (is_given(kGlobalBatch) || dp == 0) return batch;
    const int64_t nearest = (batch + dp / 2) / dp * dp;
    return std::abs(nearest - batch) <= batch / 16 ? nearest : batch;
  }

  std::vector<int> degrees(LayoutKey key, int given, int64_t dividing, int64_t largest) const {
    if (is_given(key) || is_plain()) return {given};
    return divisors_of(dividing, std::max<int64_t>(1, largest));
  }

  // Chunks should come out equal, with the embedding and the head counted as layers or not.
  std::vector<int> chunk_counts(int pp) const {
    if (is_given(kVpp) || pp == 1 || is_plain() || given_.schedule != Schedule::kOneForwardOneBackward)
      return {given_.vpp};
    const int layers = layer_count(training_.run.model);
    std::vector<int> counts{1};
    for (int vpp = 2; vpp <= kMostChunks && pp * vpp <= layers + 2; ++vpp) {
      if (ceil_div(layers, int64_t{pp} * vpp) * pp * vpp - layers <= std::max(2, layers / 16)) counts.push_back(vpp);
    }
    return thinned(counts);
  }

  std::vector<int> pipeline_depths(int ranks) const {
    const std::vector<int>& layers = training_.run.layers_per_stage;
    if (!is_given(kPp) && !layers.empty()) return {static_cast<int>(layers.size())};
    return degrees(kPp, given_.pp, ranks, std::min(kDeepestPipeline, layer_count(training_.run.model)));
  }

  // Pairs of ep and etp, for a stage of so many GPUs. Whole experts send less and have wider GEMMs, so they are cut up
  // only to spread them over more GPUs than there are experts, or where the given degrees mean that by default.
  std::vector<std::pair<int, int>> expert_splits(int tp, int gpus) const {
    const int64_t experts = std::max<int64_t>(1, expert_count(training_.run.model));
    std::vector<std::pair<int, int>> splits;
    for (const int ep : degrees(kEp, given_.ep, std::gcd(gpus, experts), experts)) {
      const bool can_follow_tp = gpus % (ep * tp) == 0;
      if (is_given(kEtp) || experts == 1 || tp == 1 || (is_given(kTp) && is_given(kEp) && can_follow_tp)) {
        splits.emplace_back(ep, given_.etp);
        continue;
      }
      splits.emplace_back(ep, 1);
      if (can_follow_tp && (is_given(kEp) || experts % (int64_t{ep} * tp) != 0)) splits.emplace_back(ep, 0);
    }
    return splits;
  }

  std::vector<Layout> all_splits() const {
    const TrainingRun& run = training_.run;
    std::vector<Layout> splits;
    Layout layout = given_;
    const auto add_rest = [&](int ranks) {
      for (const int cp : thinned(degrees(kCp, given_.cp, ranks, run.seq_len / kShortestContextShare))) {
        for (const auto& [ep, etp] : expert_splits(layout.tp, ranks * layout.tp)) {
          for (const int vpp : chunk_counts(layout.pp)) {
            layout.cp = cp;
            layout.ep = ep;
            layout.etp = etp;
            layout.vpp = vpp;
            splits.push_back(layout);
          }
        }
      }
    };
    for (const int tp : degrees(kTp, given_.tp, run.gpus, std::min(run.nvlink_domain_gpus, kWidestTensorGroup))) {
      layout.tp = tp;
      if (!is_given(kSequenceParallel)) layout.sequence_parallel = tp > 1;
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
    if (is_given(kSharding) || is_plain()) return {layout};
    std::vector<Layout> layouts;
    const auto add = [&](Sharding sharding, int group) {
      layouts.push_back(layout);
      layouts.back().sharding = sharding;
      layouts.back().shard_group = is_given(kShardGroup) ? given_.shard_group : group;
    };
    const int ranks = training_.run.gpus / layout.tp / layout.pp;
    const bool only_has_fsdp = training_.framework == Framework::kFsdp || training_.framework == Framework::kTorchtitan;
    if (!only_has_fsdp || layout.pp > 1) add(Sharding::kZero1, 0);
    if (layout.pp > 1 && !training_.run.offload.parameters) return layouts;
    if (ranks > 1 || layouts.empty() || training_.run.offload.parameters) add(Sharding::kZero3, 0);
    for (const int group : kHybridGroups) {
      if (group < ranks && !is_given(kShardGroup)) add(Sharding::kHybrid, group);
    }
    return layouts;
  }

  // Where each site holds whole replicas, shards can also stay within a site, so that only their sums leave it.
  std::vector<Layout> with_site_splits(const std::vector<Layout>& layouts) const {
    const TrainingRun& run = training_.run;
    if (run.sites() == 1 || run.sync_every > 1) return layouts;
    std::vector<Layout> all;
    const auto add = [&](const Layout& layout) {
      const bool is_allowed = !is_given(kAcrossSites) || layout.across_sites == given_.across_sites;
      if (is_allowed && std::ranges::find(all, layout) == all.end()) all.push_back(layout);
    };
    for (Layout layout : layouts) {
      layout.across_sites = SiteSplit::kPipeline;
      const bool has_replicas_to_split = run.gpus / layout.tp / layout.pp / layout.cp % run.sites() == 0;
      const bool is_even = std::ranges::min(run.site_gpus) == std::ranges::max(run.site_gpus);
      // Without a pipeline the two orders are the same.
      if (layout.pp > 1 || !has_replicas_to_split || !is_even || is_given(kAcrossSites)) add(layout);
      layout.across_sites = SiteSplit::kData;
      add(layout);
      if (layout.sharding == Sharding::kNone || layout.shard_group > 0 || !has_replicas_to_split) continue;
      layout.shard_group = run.gpus / layout.tp / layout.pp / run.sites();
      if (layout.sharding == Sharding::kZero3 && !is_given(kSharding)) layout.sharding = Sharding::kHybrid;
      add(layout);
    }
    return all;
  }

  void add_micro_batches(TrainingRun& run, const Constants& constants, std::vector<LayoutCandidate>& found) const {
    fit_bucket_to_layout(run);
    std::vector<int> sizes{static_cast<int>(given_.micro_batch)};
    if (!is_given(kMicroBatch) && run.dp() > 0) {
      const int64_t each = std::max<int64_t>(1, run.global_batch / run.dp());
      const std::vector<int> divisors = divisors_of(
          each, is_plain() ? 1 << 24 : std::max<int64_t>(1, kMostMicroBatchTokens * run.layout.cp / run.seq_len));
      sizes = thinned(divisors);
      if (sizes.back() != divisors.back()) sizes.push_back(divisors.back());
    }
    for (const int size : sizes) {
      run.layout.micro_batch = size;
      if (layout_refusal(run)) continue;
      found.push_back(least_recomputation(run, constants));
      if (!found.back().fits()) return;
    }
  }

  // Recomputation only ever costs time, so the least that fits is the best, unless the framework lacks that kind.
  LayoutCandidate least_recomputation(TrainingRun& run, const Constants& constants) const {
    LayoutCandidate best;
    std::optional<int> gaps_before;
    for (const Recompute recompute : {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
      if (is_given(kRecompute) && recompute != given_.recompute) continue;
      run.layout.recompute = recompute;
      const Placement placement = place(run, cluster_, gpus_, constants);
      const Memory& memory = placement.memory;
      const int gaps = layout_gap_count(training_, run, placement.layers_per_chunk);
      if (!best.fits() || !gaps_before || gaps < best.launch_gaps) {
        best = {{run.layout, run.global_batch},
                least_step_seconds(run, placement, cluster_),
                memory.total() / memory.capacity,
                gaps};
      }
      if (best.fits() && gaps <= gaps_before.value_or(gaps)) break;
      gaps_before = gaps;
    }
    return best;
  }

  const TrainingWorkload& training_;
  const Layout& given_;
  const Cluster& cluster_;
  const Constants& constants_;
  std::vector<GpuId> gpus_;
};

}  // namespace

std::vector<LayoutCandidate> candidate_layouts(const Scenario& scenario, const Workers& workers) {
  const TrainingWorkload& training = scenario.training();
  const Cluster cluster(scenario.cluster.hardware());
  const LayoutLister lister(scenario, cluster);
  const int64_t rounded = training.run.global_batch;
  const int64_t wanted = training.given.contains(LayoutKey::kGlobalBatch) ? rounded : training.usual_batch;
  std::vector<LayoutCandidate> candidates = lister.list(wanted, workers);
  if (wanted != rounded && std::ranges::none_of(candidates, &LayoutCandidate::fits))
    candidates = lister.list(rounded, workers);
  if (!candidates.empty()) return candidates;
  if (training.layout_error) throw InputError(*training.layout_error);
  throw InputError("training.gpus", std::to_string(training.run.gpus), "no layout is possible; give tp and pp");
}

Scenario laid_out(const Scenario& scenario, const LayoutChoice& choice) {
  Scenario changed = scenario.editable();
  TrainingWorkload& training = changed.training();
  training.run.layout = choice.layout;
  fit_bucket_to_layout(training.run);
  training.run.global_batch = choice.global_batch;
  training.given.insert(LayoutKey::kGlobalBatch);
  training.layout_error.reset();
  return changed;
}

}  // namespace gradwire
