#include "workloads/job_simulation.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "sim/digest.h"
#include "sim/error.h"
#include "sim/memo.h"
#include "sim/task_graph.h"
#include "workloads/critical_path.h"
#include "workloads/processor.h"

namespace gradwire {
namespace {

// About 2 GiB of records.
constexpr double kMostSteps = 1e8;
// Fetched early, as in TaskGraph.
constexpr int kOperationsAhead = 24;

// Ranks that name no class share one of weight 1.
std::vector<double> class_weights_of(const FabricSpec& fabric) {
  if (fabric.traffic_classes.empty()) return {};
  std::vector<double> weights{1};
  for (const TrafficClass& each : fabric.traffic_classes) weights.push_back(each.weight);
  return weights;
}

// The share of a GPU's compute that is lost as soon as any SM is held, and with each thread block.
struct Interference {
  double of_any;
  double of_block;
};

std::vector<Interference> interference_by_actor(const Job& job, const FoldedJob& folded, const Network& network) {
  const double overlap_loss = network.constants().number("nccl.overlap_loss");
  const double sm_interference = network.constants().number("nccl.sm_interference");
  std::vector<Interference> all;
  all.reserve(folded.actors.size());
  for (const FoldedJob::Actor& actor : folded.actors)
    all.push_back({overlap_loss, sm_interference / network.cluster().gpu(job.ranks[actor.rank].gpu).sms});
  return all;
}

// Of all that a JobSimulation reads, if it runs each call as one activity.
uint64_t signature_of(const Job& job, const FoldedJob& folded, const Network& network, bool free_network) {
  Digest digest;
  const auto add = [&digest](auto... values) { digest.add(values...); };
  add(free_network, folded.lockstep, job.parts.size(), folded.actors.size(), folded.groups.size());
  const auto add_list = [&](const auto& list) {
    add(list.size());
    for (const auto value : list) add(value);
  };
  const auto add_uses = [&](const Uses& uses) {
    add(uses.size());
    for (const Use& use : uses) add(use.resource, use.coefficient);
  };
  for (const Program& program : job.programs) {
    add(program.script().signature());
    for (const Operation& operation : program.operations())
      add(operation.amount, std::bit_cast<std::array<uint64_t, 2>>(operation)[1]);
  }
  for (const FoldedJob::Actor& actor : folded.actors) {
    add(job.ranks[actor.rank].program, actor.pace);
    add_list(actor.groups);
    add_uses(actor.to_host);
    add_uses(actor.from_host);
  }
  for (const Interference& each : interference_by_actor(job, folded, network)) add(each.of_any, each.of_block);
  for (const FoldedJob::GroupClass& group : folded.groups) {
    add(group.activities.size());
    for (const CallActivity& activity : group.activities) {
      add(activity.delay.count(), activity.work, activity.cap, activity.blocks, activity.traffic_class);
      add_uses(activity.uses);
    }
  }
  add_list(folded.capacities);
  add_list(folded.actor_of_rank);
  add_list(class_weights_of(network.cluster().fabric().spec()));
  return digest.value();
}

class JobSimulation : private TaskGraph {
 public:
  JobSimulation(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options);

  JobResult result();

 private:
  struct RunningRank {  // NOLINT(bugprone-exception-escape): see Processor.
    std::span<const Operation> operations;
    double pace;
    Interference interference;
    int blocks_held;
    Processor processor;
  };

  struct RunningGroup {
    std::unique_ptr<GroupRunner> runner;
    size_t first_call;  // In `blocks_`.
  };

  int program_of(int actor) const { return job_.ranks[folded_.actors[actor].rank].program; }
  const Operation& operation_of(TaskId id) const { return ranks_[id.actor].operations[id.task]; }

  void begin(std::span<const TaskId> tasks, int group, Wakeup done) override;
  void begin_collective(std::span<const TaskId> tasks, int group, Wakeup done);
  void end(std::span<const TaskId> tasks, int group) override { hold_sms(tasks, group, -1); }
  void hold_sms(std::span<const TaskId> tasks, int group, int sign);
  Duration unhindered_time(TaskId id) const;
  std::string describe_actor(int actor) const override { return fmt::format("rank {}", folded_.actors[actor].rank); }
  std::string describe_task(TaskId id) const override;

  const Job& job_;
  RunOptions options_;
  const FoldedJob& folded_;
  Simulation simulation_;
  std::vector<RunningRank> ranks_;  // By actor.
  std::vector<RunningGroup> groups_;
  std::vector<int> blocks_;  // Of each call of each group. The activities have them too, but far apart in memory.
};

JobSimulation::JobSimulation(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options)
    : job_(job), options_(options), folded_(folded), simulation_(network.options().shortcuts.memoise) {
  if (const double steps = steps_in(job, folded); steps > kMostSteps) {
    throw InputError(
        fmt::format("{} ranks are unlike each other, which makes {:.2g} steps to simulate; the limit is {:g}. Use "
                    "fewer GPUs or micro-batches, or no jitter",
                    folded_.actors.size(), steps, kMostSteps));
  }

  for (const double capacity : folded_.capacities) simulation_.add_resource(capacity);
  simulation_.set_class_weights(class_weights_of(network.cluster().fabric().spec()));
  const std::vector<Interference> interference = interference_by_actor(job, folded, network);
  ranks_.reserve(folded_.actors.size());
  for (const FoldedJob::Actor& actor : folded_.actors) {
    const Program& program = job.programs[job.ranks[actor.rank].program];
    add_actor(program.script(), actor.groups);
    ranks_.push_back({program.operations(), actor.pace, interference[ranks_.size()], 0, Processor(simulation_)});
  }
  std::vector<GpuId> gpus;
  for (const FoldedJob::GroupClass& group : folded_.groups) {
    gpus.clear();
    for (const int rank : job.groups[group.group]) gpus.push_back(job.ranks[rank].gpu);
    groups_.push_back({network.runner(simulation_, gpus, group.activities, folded_.resource_of_link), blocks_.size()});
    for (const CallActivity& activity : group.activities) blocks_.push_back(activity.blocks);
  }
}

void JobSimulation::begin(std::span<const TaskId> tasks, int group, Wakeup done) {
  using enum Operation::Kind;
  const int actor = tasks.front().actor;
  RunningRank& rank = ranks_[actor];
  const Operation& operation = operation_of(tasks.front());
  if (const size_t ahead = tasks.front().task + kOperationsAhead; ahead < rank.operations.size())
    __builtin_prefetch(&rank.operations[ahead]);
  const auto amount = static_cast<double>(operation.amount);
  switch (operation.kind) {
    case kCompute: return rank.processor.start(in_seconds(Duration(operation.amount)) * rank.pace, done);
    case kCollective:
    case kCollectiveOffSms: return begin_collective(tasks, group, done);
    case kToHost: return simulation_.start(amount, {folded_.actors[actor].to_host}, done);
    case kFromHost: return simulation_.start(amount, {folded_.actors[actor].from_host}, done);
    case kRecordedCompute: return simulation_.after(Duration(operation.amount) * rank.pace, done);
    case kRecorded: return simulation_.after(Duration(operation.amount), done);
  }
}

void JobSimulation::begin_collective(std::span<const TaskId> tasks, int group, Wakeup done) {
  if (options_.free_network) return simulation_.after({}, done);
  const TaskId first = tasks.front();
  const Operation& operation = operation_of(first);
  for (const TaskId id : tasks.subspan(1)) {
    if (operation_of(id).call == operation.call) continue;
    throw SimulationError(fmt::format("{} is in {} while {} is in {}", describe_actor(first.actor),
                                      describe_task(first), describe_actor(id.actor), describe_task(id)));
  }
  hold_sms(tasks, group, 1);
  groups_[group].runner->start(operation.call, static_cast<int>(operation.amount), done);
}

// NCCL's thread blocks keep their SMs for as long as the kernel runs.
void JobSimulation::hold_sms(std::span<const TaskId> tasks, int group, int sign) {
  if (group == Script::kAlone || options_.free_network) return;
  const Operation& operation = operation_of(tasks.front());
  if (operation.kind != Operation::Kind::kCollective) return;
  const int blocks = blocks_[groups_[group].first_call + operation.call];
  for (const TaskId id : tasks) {
    RunningRank& rank = ranks_[id.actor];
    rank.blocks_held += sign * blocks;
    const auto [of_any, of_block] = rank.interference;
    const double lost = rank.blocks_held > 0 ? of_any + of_block * rank.blocks_held : 0;
    rank.processor.set_speed(std::max(0.1, 1 - lost));
  }
}

std::string JobSimulation::describe_task(TaskId id) const {
  const Step step = job_.programs[program_of(id.actor)].steps()[id.task];
  const auto* collective = std::get_if<Collective>(&step.work);
  const std::string what = collective != nullptr
                               ? fmt::format("{} of {}", name_of(collective->call.op), to_string(collective->call.size))
                               : step.label;
  return fmt::format("step {} ({})", id.task, what);
}

// Copies to and from the host count as nothing.
Duration JobSimulation::unhindered_time(TaskId id) const {
  using enum Operation::Kind;
  const auto [amount, call, part, kind, is_on_main_stream] = operation_of(id);
  if (kind == kCompute || kind == kRecordedCompute) return Duration(amount) * ranks_[id.actor].pace;
  if (kind == kRecorded) return Duration(amount);
  if (kind == kToHost || kind == kFromHost || options_.free_network) return {};
  const int slot = job_.programs[program_of(id.actor)].script().barrier_slot(id.task);
  const CallActivity& activity = folded_.groups[folded_.actors[id.actor].groups[slot]].activities[call];
  return (activity.delay + seconds(activity.work / activity.cap)) * static_cast<double>(amount);
}

JobResult JobSimulation::result() {
  run(simulation_);
  JobResult result;
  TaskId last;
  std::vector<const Program*> programs;
  programs.reserve(folded_.actors.size());
  for (int actor = 0; actor < std::ssize(folded_.actors); ++actor) {
    const auto steps = std::ssize(programs.emplace_back(&job_.programs[program_of(actor)])->operations());
    if (steps > 0 && end_of(last_task(actor)) >= end_of(last)) last = last_task(actor);
    for (TaskId id{actor, 0}; options_.record_timeline && id.task < steps; ++id.task)
      result.timeline.push_back({folded_.actors[actor].rank, id.task, end_of(released_by(id)), end_of(id)});
  }
  result.time = end_of(last);
  for (TaskId id = last; folded_.lockstep && id.actor >= 0; id = released_by(id))
    result.least_time += unhindered_time(id);
  result.rank_finish.reserve(folded_.actor_of_rank.size());
  for (const int actor : folded_.actor_of_rank) result.rank_finish.push_back(end_of(last_task(actor)));
  CriticalPath path = critical_path(*this, programs, last, job_.parts.size());
  result.parts = std::move(path.parts);
  result.waiting = path.waiting;
  return result;
}

}  // namespace

double steps_in(const Job& job, const FoldedJob& folded) {
  size_t steps = 0;
  for (const FoldedJob::Actor& actor : folded.actors) steps += job.programs[job.ranks[actor.rank].program].size();
  return static_cast<double>(steps);
}

JobResult simulate_folded(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options) {
  const auto simulate = [&] { return JobSimulation(job, folded, network, options).result(); };
  const NetworkOptions& given = network.options();
  if (given.memo == nullptr || given.engine != EngineKind::kFlow || options.record_timeline) return simulate();
  return given.memo->recall_or(signature_of(job, folded, network, options.free_network), simulate);
}

}  // namespace gradwire
