#include "workloads/training/step.h"

#include <algorithm>
#include <cmath>

#include "sim/error.h"
#include "sim/hash.h"
#include "workloads/training/program.h"
#include "workloads/training/program_builder.h"

namespace gradwire {
namespace {

constexpr uint64_t kJitterDraws = 0x6a6974746572;
// A normal draw has no lower end, but a GPU's time must stay above zero.
constexpr double kLeastJitterFactor = 0.1;
// A GPU's clock moves in steps of about a percent. Far smaller differences mean nothing, yet transfers that compete for
// a link can blow them up.
constexpr double kJitterResolution = 0.001;

void add_ranks(Job& job, const TrainingRun& run, const Placement& placement, int slots, uint64_t seed) {
  job.ranks.reserve(run.gpus);
  for (int rank = 0; rank < run.gpus; ++rank) {
    const int stage = placement.stage_of_rank[rank];
    const double draw = run.jitter > 0 ? normal_draw(hash_of(seed, kJitterDraws, rank)) : 0;
    const double deviation = std::round(run.jitter * draw / kJitterResolution) * kJitterResolution;
    const double slowdown = placement.stages[stage].slowdown * std::max(kLeastJitterFactor, 1 + deviation);
    job.ranks.push_back({placement.gpus[rank], stage, slowdown, std::vector<int>(slots, -1)});
  }
}

// Puts every rank in a group of this kind.
void add_groups(Job& job, const TrainingRun& run, ProcessGroup kind) {
  const auto [stride, size] = shape_of(kind, run);
  if (size == 1) return;
  precondition(run.gpus % (stride * size) == 0, "groups of a kind divide the ranks");
  for (int first = 0; first < run.gpus; ++first) {
    if (first / stride % size != 0) continue;
    std::vector<int>& group = job.groups.emplace_back(size);
    for (int i = 0; i < size; ++i) {
      group[i] = first + i * stride;
      job.ranks[group[i]].groups[slot_of(kind)] = static_cast<int>(job.groups.size()) - 1;
    }
  }
}

void add_pair(Job& job, int from, int from_slot, int to, int to_slot) {
  const auto index = static_cast<int>(job.groups.size());
  job.groups.push_back({from, to});
  job.ranks[from].groups[from_slot] = index;
  job.ranks[to].groups[to_slot] = index;
}

// Each rank pairs with the one in the same place of its neighbouring stage.
void add_pipeline_pairs(Job& job, const TrainingRun& run, const PipelineSchedule& schedule, int stage, int direction) {
  const std::vector<ChunkPlace> chunks = schedule.chunks_on(stage);
  const auto sender = std::ranges::find_if(
      chunks, [&](const ChunkPlace& chunk) { return chunk.direction == direction && chunk.next_stage; });
  if (sender == chunks.end()) return;
  using enum PipelinePort;
  const int ranks = run.ranks_per_stage();
  for (int i = 0; i < ranks; ++i) {
    const int rank = stage * ranks + i;
    const int next = *sender->next_stage * ranks + i;
    add_pair(job, rank, slot_of(kSendForward, direction), next, slot_of(kReceiveForward, direction));
    add_pair(job, next, slot_of(kSendBackward, direction), rank, slot_of(kReceiveBackward, direction));
  }
}

// Joins the stages that hold the same weights: the two ends of a model with a tied embedding, or two copies of a chunk.
void add_mirror_pairs(Job& job, const TrainingRun& run, const PipelineSchedule& schedule,
                      const std::vector<Stage>& stages) {
  const int pp = run.layout.pp;
  const int tied = stages.front().tied_gradients > Bytes() ? 1 : 0;
  const int ranks = run.ranks_per_stage();
  for (int stage = 0; stage < (schedule.copies() > 1 ? pp / 2 : tied); ++stage) {
    for (int i = 0; i < ranks; ++i)
      add_pair(job, stage * ranks + i, kMirrorSlot, (pp - 1 - stage) * ranks + i, kMirrorSlot);
  }
}

std::optional<Periods> periods_of(const TrainingRun& run, const PipelineSchedule& schedule,
                                  const std::vector<Stage>& stages, const Constants& constants) {
  const int count = stages.front().batch.micro_batches;
  const auto differs = [&](const Stage& stage) { return stage.batch.micro_batches != count; };
  const std::optional<int> settled = schedule.micro_batches_to_settle();
  if (!settled || std::ranges::any_of(stages, differs)) return {};
  const auto programs_with = [run, stages, &constants](int micro_batches) {
    std::vector<Program> programs;
    for (Stage stage : stages) {
      stage.batch.micro_batches = micro_batches;
      programs.push_back(write_program(run, stage, constants));
    }
    return programs;
  };
  return Periods{count, *settled, programs_with};
}

// The ranks that hold the same weights at a site each average a part of them with the other sites, and then share the
// parts out again. The outer optimizer's own pass over the weights is small beside that.
Program synchronisation_of(const TrainingRun& run, const Stage& stage) {
  using enum ProcessGroup;
  const Parameters trained = run.trained(stage.parameters);
  ProgramBuilder program(4);
  const auto add = [&](double shard, ProcessGroup replicas) {
    if (shard == 0) return;
    const int sharers = shape_of(replicas, run).size;
    const auto value_bytes = static_cast<int>(run.gradient_bytes());
    const Call sum{Op::kAllReduce, whole_bytes(shard * value_bytes / sharers), value_bytes};
    program.add_to_main(Collective{slot_of(kSites), sum}, TimeCategory::kData);
    if (sharers == 1) return;
    program.add_to_main(Collective{slot_of(replicas), {Op::kAllGather, whole_bytes(shard * value_bytes), value_bytes}},
                        TimeCategory::kData);
  };
  add(trained.dense / run.shards(), kReplicas);
  add(trained.expert / run.expert_shards(), kExpertReplicas);
  return program.finish();
}

Interlude synchronisation_after(const Job& step, const TrainingRun& run, const Placement& placement) {
  Job job{.ranks = step.ranks, .groups = step.groups, .parts = step.parts};
  for (const Stage& stage : placement.stages) job.programs.push_back(synchronisation_of(run, stage));
  add_groups(job, run, ProcessGroup::kSites);
  return {std::make_shared<const Job>(std::move(job)), run.sync_every};
}

}  // namespace

Job training_step(const TrainingRun& run, const Placement& placement, const Constants& constants, uint64_t seed) {
  precondition(std::ssize(placement.gpus) == run.gpus, "the placement is of this run");
  const auto schedule = schedule_of(run.layout);
  Job job;
  job.parts = {kTimeCategoryNames.begin(), kTimeCategoryNames.end()};
  for (const Stage& stage : placement.stages) job.programs.push_back(write_program(run, stage, constants));
  job.team = run.layout.tp;
  job.periods = periods_of(run, *schedule, placement.stages, constants);
  add_ranks(job, run, placement, slot_count(schedule->directions()), seed);

  using enum ProcessGroup;
  for (const ProcessGroup kind : {kTensor, kContext, kShards, kReplicas}) add_groups(job, run, kind);
  if (std::ranges::any_of(placement.stages, [](const Stage& stage) { return stage.parameters.expert > 0; })) {
    for (const ProcessGroup kind : {kExpertTensor, kExpertShards, kExpertReplicas}) add_groups(job, run, kind);
    const bool uses_rails = run.dispatcher != Dispatcher::kAllToAll && shape_of(kExpertRail, run).size > 1;
    add_groups(job, run, uses_rails ? kExpertRail : kExpert);
  }
  for (int direction = 0; direction < schedule->directions(); ++direction) {
    for (int stage = 0; stage < run.layout.pp; ++stage) add_pipeline_pairs(job, run, *schedule, stage, direction);
  }
  add_mirror_pairs(job, run, *schedule, placement.stages);
  if (run.independent_sites() > 1) job.interlude = synchronisation_after(job, run, placement);
  return job;
}

}  // namespace gradwire
