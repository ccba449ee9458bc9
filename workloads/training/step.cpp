#include "workloads/training/step.h"

#include <algorithm>

#include "sim/hash.h"
#include "workloads/training/program.h"

namespace gradwire {
namespace {

constexpr uint64_t kJitterDraws = 0x6a6974746572;
constexpr double kFastestPace = 0.1;

// Puts every rank in a group of `size` ranks that lie `stride` apart.
void add_groups(Job& job, Slot slot, int stride, int size) {
  if (size == 1) return;
  for (int first = 0; first < std::ssize(job.ranks); ++first) {
    if (first / stride % size != 0) continue;
    std::vector<int>& group = job.groups.emplace_back(size);
    for (int i = 0; i < size; ++i) {
      group[i] = first + i * stride;
      job.ranks[group[i]].groups[static_cast<size_t>(slot)] = static_cast<int>(job.groups.size()) - 1;
    }
  }
}

void add_pair(Job& job, int from, Slot from_slot, int to, Slot to_slot) {
  const auto index = static_cast<int>(job.groups.size());
  job.groups.push_back({from, to});
  job.ranks[from].groups[static_cast<size_t>(from_slot)] = index;
  job.ranks[to].groups[static_cast<size_t>(to_slot)] = index;
}

void add_pipeline_pairs(Job& job, const TrainingRun& run, bool tied) {
  const int stride = run.gpus / run.layout.pp;
  // With interleaving, the last stage hands on to the first.
  const int senders = run.layout.vpp > 1 ? run.gpus : run.gpus - stride;
  for (int rank = 0; rank < senders; ++rank) {
    const int next = (rank + stride) % run.gpus;
    add_pair(job, rank, Slot::kForwardOut, next, Slot::kForwardIn);
    add_pair(job, next, Slot::kBackwardOut, rank, Slot::kBackwardIn);
  }
  for (int rank = 0; tied && rank < stride; ++rank) {
    add_pair(job, rank, Slot::kTiedEmbedding, run.gpus - stride + rank, Slot::kTiedEmbedding);
  }
}

// A pipeline is in its stride once it has been filled and emptied. An interleaved one can take far longer.
std::optional<Periods> periods_of(const TrainingRun& run, const std::vector<Stage>& stages,
                                  const Constants& constants) {
  const int count = stages.front().batch.micro_batches;
  const auto differs = [&](const Stage& stage) { return stage.batch.micro_batches != count; };
  if (run.layout.vpp > 1 || std::ranges::any_of(stages, differs)) return {};
  const auto programs_with = [run, stages, &constants](int micro_batches) {
    std::vector<Program> programs;
    for (Stage stage : stages) {
      stage.batch.micro_batches = micro_batches;
      programs.push_back(write_program(run, stage, constants));
    }
    return programs;
  };
  return Periods{count, 2 * std::max(2, run.layout.pp), programs_with};
}

}  // namespace

Job training_step(const TrainingRun& run, const Placement& placement, const Constants& constants, uint64_t seed) {
  Job job;
  job.parts = {kPartNames.begin(), kPartNames.end()};
  for (const Stage& stage : placement.stages) job.programs.push_back(write_program(run, stage, constants));
  job.periods = periods_of(run, placement.stages, constants);

  job.ranks.reserve(run.gpus);
  for (int rank = 0; rank < run.gpus; ++rank) {
    const double draw = run.jitter > 0 ? normal_draw(hash_of(seed, kJitterDraws, rank)) : 0;
    const double pace =
        placement.stages[placement.stage_of_rank[rank]].pace * std::max(kFastestPace, 1 + run.jitter * draw);
    job.ranks.push_back({placement.gpus[rank], placement.stage_of_rank[rank], pace, std::vector<int>(kSlots, -1)});
  }

  const Layout& layout = run.layout;
  add_groups(job, Slot::kTensor, 1, layout.tp);
  add_groups(job, Slot::kContext, layout.tp, layout.cp);
  add_groups(job, Slot::kExpert, layout.tp, layout.ep);
  add_groups(job, Slot::kShards, layout.tp, run.shards());
  add_groups(job, Slot::kReplicas, layout.tp * run.shards(), run.data_ranks() / run.shards());
  if (std::ranges::any_of(placement.stages, [](const Stage& stage) { return stage.parameters.expert > 0; })) {
    const int sharing = layout.ep * run.expert_shards();
    add_groups(job, Slot::kExpertShards, layout.tp * layout.ep, run.expert_shards());
    add_groups(job, Slot::kExpertReplicas, layout.tp * sharing, run.data_ranks() / sharing);
  }
  if (layout.pp > 1) add_pipeline_pairs(job, run, placement.stages.front().tied_gradients > Bytes());
  return job;
}

}  // namespace gradwire
