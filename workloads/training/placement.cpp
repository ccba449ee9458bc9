#include "workloads/training/placement.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "sim/error.h"
#include "workloads/training/shares.h"
#include "workloads/training/stragglers.h"

namespace gradwire {
namespace {

// Ranks count through the stages last, so in their usual order each site gets some stages. This gives each its share of
// every stage instead.
std::vector<GpuId> with_replicas_at_each_site(std::vector<GpuId> gpus, const TrainingRun& run, const Cluster& cluster) {
  std::ranges::stable_sort(gpus, {}, [&](GpuId gpu) { return cluster.site_of(cluster.node_of(gpu)); });
  const int share = run.ranks_per_stage() / run.sites();
  std::vector<GpuId> ordered;
  ordered.reserve(gpus.size());
  for (int stage = 0; stage < run.layout.pp; ++stage) {
    for (int site = 0; site < run.sites(); ++site) {
      const auto first = gpus.begin() + int64_t{site * run.layout.pp + stage} * share;
      ordered.insert(ordered.end(), first, first + share);
    }
  }
  return ordered;
}

class Placer {
 public:
  Placer(const TrainingRun& run, const Cluster& cluster, std::vector<GpuId> gpus, const Constants& constants)
      : run_(run),
        layout_(run.layout),
        schedule_(schedule_of(run.layout)),
        cluster_(cluster),
        constants_(constants),
        even_{layout_.micro_batch, static_cast<int>(run.micro_batches())} {
    placement_.gpus = std::move(gpus);
  }

  Placement place() {
    placement_.batches.assign(run_.dp(), even_);
    placement_.layers_per_chunk = run_.layers_per_stage.empty()
                                      ? evenly_shared_layers()
                                      : layers_by_virtual_stage(run_.layers_per_stage, *schedule_);
    if (run_.balance && is_mixed()) balance();
    make_stages();
    for (Stage& made : placement_.stages) made.slowdown = expected_slowdown(run_, made.index, constants_);
    return std::move(placement_);
  }

 private:
  // The layers of multi-token prediction lie in the last chunk, and count towards its share.
  std::vector<int> evenly_shared_layers() const {
    const auto share = [&](int more) {
      return even_layers(layer_count(run_.model) + more, schedule_->virtual_stages(), run_.embeddings_count_as_layers);
    };
    const auto* transformer = std::get_if<Transformer>(&run_.model);
    const int predicting = transformer != nullptr ? static_cast<int>(transformer->mtp_layers.size()) : 0;
    std::vector<int> counts = share(predicting);
    counts.back() -= predicting;
    return counts.back() >= 0 ? counts : share(0);
  }

  int group_of(int rank) const { return cluster_.group_of(cluster_.node_of(placement_.gpus[rank])); }
  const Gpu& gpu_of(int group) const { return cluster_.spec().groups[group].node.gpu; }

  std::set<int> groups_among(int first_rank, int ranks) const {
    std::set<int> groups;
    for (int rank = first_rank; rank < first_rank + ranks; ++rank) groups.insert(group_of(rank));
    return groups;
  }

  bool is_mixed() const {
    if (cluster_.spec().groups.size() == 1) return false;
    const auto traits = [&](int group) {
      const Gpu& gpu = gpu_of(group);
      return std::tuple(gpu.peaks, gpu.memory, gpu.memory_rate);
    };
    const std::set<int> groups = groups_among(0, run_.gpus);
    return std::ranges::any_of(groups, [&](int group) { return traits(group) != traits(*groups.begin()); });
  }

  Stage stage(int index, int group, Batch batch, const std::vector<int>& layers) {
    const KernelModel kernels(gpu_of(group), constants_, Load::kTraining);
    const auto [cost, is_new] = model_costs_.try_emplace({group, batch.micro_batch});
    if (is_new) {
      cost->second =
          std::visit([&](const auto& model) { return cost_of(model, run_, batch.micro_batch, kernels); }, run_.model);
    }
    return make_stage(run_, *schedule_, cost->second, layers, index, batch, kernels);
  }

  // The time of a micro-batch on the slowest of these groups, and whether it fits on all.
  ShareCost share_cost(const std::set<int>& groups, int index, Batch batch, const std::vector<int>& layers) {
    ShareCost worst;
    for (const int group : groups) {
      const Stage made = stage(index, group, batch, layers);
      worst.seconds = std::max(worst.seconds, in_seconds(made.micro_batch_time()));
      worst.fits = worst.fits && peak_memory(run_, *schedule_, made, constants_).fits();
    }
    return worst;
  }

  void balance() {
    if (layout_.pp > 1) {
      if (run_.layers_per_stage.empty() && schedule_->copies() == 1 &&
          layer_count(run_.model) >= schedule_->virtual_stages())
        balance_layers();
    } else if (layout_.ep == 1) {
      balance_batch();
    }
  }

  void balance_layers() {
    const int ranks = run_.ranks_per_stage();
    std::vector<std::set<int>> groups(layout_.pp);
    for (int index = 0; index < layout_.pp; ++index) groups[index] = groups_among(index * ranks, ranks);
    const int layers = layer_count(run_.model);
    const int64_t chunks = std::ssize(schedule_->chunks_on(0));
    const std::vector<int64_t> shares = share_out(layers, layout_.pp, chunks, [&](int index, int64_t count) {
      std::vector<int> per_stage(layout_.pp);
      per_stage[index] = static_cast<int>(count);
      // The layers before it decide which ones it gets, where they differ.
      if (index > 0) per_stage[0] = (layers - per_stage[index]) * index / (layout_.pp - 1);
      return share_cost(groups[index], index, even_, layers_by_virtual_stage(per_stage, *schedule_));
    });
    placement_.layers_per_chunk = layers_by_virtual_stage({shares.begin(), shares.end()}, *schedule_);
    placement_.is_balanced = true;
  }

  // Replicas that reduce after every micro-batch must keep in step, so theirs differ in size and not in number.
  void balance_batch() {
    const bool by_size = run_.shards_gradients() || even_.micro_batches == 1;
    const auto batch_of = [&](int64_t count) {
      return by_size ? Batch{count, even_.micro_batches} : Batch{even_.micro_batch, static_cast<int>(count)};
    };
    const int ranks = layout_.tp * layout_.cp;
    std::map<std::pair<std::set<int>, int64_t>, ShareCost> known;
    const int64_t total = run_.dp() * (by_size ? even_.micro_batch : even_.micro_batches);
    const std::vector<int64_t> shares = share_out(total, run_.dp(), 1, [&](int replica, int64_t count) {
      const auto [found, is_new] = known.try_emplace({groups_among(replica * ranks, ranks), count});
      if (is_new) {
        found->second = share_cost(found->first.first, 0, batch_of(count), placement_.layers_per_chunk);
        found->second.seconds *= batch_of(count).micro_batches;
      }
      return found->second;
    });
    std::ranges::transform(shares, placement_.batches.begin(), batch_of);
    placement_.is_balanced = true;
  }

  void make_stages() {
    const int ranks_per_stage = run_.ranks_per_stage();
    std::map<std::tuple<int, int, Batch>, int> known;
    placement_.stage_of_rank.reserve(run_.gpus);
    auto found = known.end();
    for (int rank = 0; rank < run_.gpus; ++rank) {
      const int index = rank / ranks_per_stage;
      const Batch batch = placement_.batches[rank % ranks_per_stage / (layout_.tp * layout_.cp)];
      const std::tuple kind(index, group_of(rank), batch);
      // Most ranks are like the one before.
      if (rank == 0 || found->first != kind) found = known.try_emplace(kind, static_cast<int>(known.size())).first;
      placement_.stage_of_rank.push_back(found->second);
      if (found->second < std::ssize(placement_.stages)) continue;
      placement_.stages.push_back(stage(index, group_of(rank), batch, placement_.layers_per_chunk));
      const Memory memory = peak_memory(run_, *schedule_, placement_.stages.back(), constants_);
      Memory& fullest = placement_.memory;
      if (rank == 0 || memory.capacity - memory.total() < fullest.capacity - fullest.total()) fullest = memory;
    }
  }

  const TrainingRun& run_;
  const Layout& layout_;
  std::unique_ptr<const PipelineSchedule> schedule_;
  const Cluster& cluster_;
  const Constants& constants_;
  Batch even_;
  std::map<std::pair<int, int64_t>, ModelCost> model_costs_;  // By node group and micro-batch.
  Placement placement_;
};

}  // namespace

Placement place(const TrainingRun& run, const Cluster& cluster, std::vector<GpuId> gpus, const Constants& constants) {
  precondition(std::ssize(gpus) == run.gpus, "every rank has a GPU");
  precondition(!layout_refusal(run), "the layout is possible");
  if (run.layout.across_sites == SiteSplit::kData) gpus = with_replicas_at_each_site(std::move(gpus), run, cluster);
  return Placer(run, cluster, std::move(gpus), constants).place();
}

std::vector<int> layers_per_stage(const TrainingRun& run, const Placement& placement) {
  const auto schedule = schedule_of(run.layout);
  if (schedule->copies() > 1) return placement.layers_per_chunk;
  std::vector<int> layers(run.layout.pp);
  for (int stage = 0; stage < run.layout.pp; ++stage) {
    for (const ChunkPlace& chunk : schedule->chunks_on(stage))
      layers[stage] += placement.layers_per_chunk[chunk.virtual_stage];
  }
  return layers;
}

}  // namespace gradwire
