#include "workloads/job_simulation.h"

#include <fmt/core.h>

#include <algorithm>

#include "sim/error.h"
#include "sim/task_graph.h"
#include "workloads/critical_path.h"

namespace gradwire {
namespace {

// About 2 GiB of records.
constexpr double kMostSteps = 1e8;

// Ranks that name no class share one of weight 1.
std::vector<double> class_weights_of(const FabricSpec& fabric) {
  if (fabric.traffic_classes.empty()) return {};
  std::vector<double> weights{1};
  for (const TrafficClass& each : fabric.traffic_classes) weights.push_back(each.weight);
  return weights;
}

class JobSimulation : private TaskGraph {
 public:
  JobSimulation(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options);

  JobResult finish();

 private:
  struct Processor {
    Use sms;
    double share_per_block;
    int blocks_held = 0;
  };

  int program_of(int actor) const { return job_.ranks[folded_.actors[actor].rank].program; }
  int step_count(int actor) const { return static_cast<int>(job_.programs[program_of(actor)].steps.size()); }
  const Step& step_of(TaskId id) const { return job_.programs[program_of(id.actor)].steps[id.task]; }
  int call_of(TaskId id) const { return folded_.programs[program_of(id.actor)].call_of_step[id.task]; }

  void begin(std::span<const TaskId> tasks, Wakeup done) override;
  void end(std::span<const TaskId> tasks) override { hold_sms(tasks, -1); }
  void hold_sms(std::span<const TaskId> tasks, int sign);
  std::string describe_actor(int actor) const override { return fmt::format("rank {}", folded_.actors[actor].rank); }
  std::string describe_task(TaskId id) const override;

  const Job& job_;
  RunOptions options_;
  const FoldedJob& folded_;
  double overlap_loss_;  // The share of compute that is lost as soon as any SM is held.
  Simulation simulation_;
  std::vector<Script> scripts_;
  std::vector<Processor> processors_;
  std::vector<std::unique_ptr<GroupRunner>> runners_;
};

JobSimulation::JobSimulation(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options)
    : job_(job), options_(options), folded_(folded), overlap_loss_(network.constants().number("nccl.overlap_loss")) {
  for (const Program& program : job.programs) {
    Script& script = scripts_.emplace_back();
    script.reserve(program.steps.size());
    for (const Step& step : program.steps) {
      const auto* collective = std::get_if<Collective>(&step.work);
      script.add(step.stream, collective != nullptr ? collective->group_slot : Script::kAlone, step.after);
    }
  }
  if (const double steps = steps_in(job, folded); steps > kMostSteps) {
    throw InputError(
        fmt::format("{} ranks are unlike each other, which makes {:.2g} steps to simulate; the limit is {:g}. Use "
                    "fewer GPUs or micro-batches, or no jitter",
                    folded_.actors.size(), steps, kMostSteps));
  }

  for (const double capacity : folded_.capacities) simulation_.add_resource(capacity);
  simulation_.set_class_weights(class_weights_of(network.cluster().fabric().spec()));
  const double interference = network.constants().number("nccl.sm_interference");
  for (const FoldedJob::Actor& actor : folded_.actors) {
    const Rank& rank = job.ranks[actor.rank];
    add_actor(scripts_[rank.program], actor.groups);
    processors_.push_back({{simulation_.add_resource(1)}, interference / network.cluster().gpu(rank.gpu).sms});
  }
  std::vector<GpuId> gpus;
  for (const FoldedJob::GroupClass& group : folded_.groups) {
    gpus.clear();
    for (const int rank : job.groups[group.group]) gpus.push_back(job.ranks[rank].gpu);
    runners_.push_back(network.runner(simulation_, gpus, group.activities, folded_.resource_of_link));
  }
}

void JobSimulation::begin(std::span<const TaskId> tasks, Wakeup done) {
  const TaskId first = tasks.front();
  const FoldedJob::Actor& actor = folded_.actors[first.actor];
  const Step& step = step_of(first);
  if (const auto* compute = std::get_if<Compute>(&step.work)) {
    simulation_.start(in_seconds(compute->time) * actor.pace, {{&processors_[first.actor].sms, 1}}, done);
  } else if (const auto* copy = std::get_if<HostCopy>(&step.work)) {
    simulation_.start(copy->size.real(), {copy->to_host ? actor.to_host : actor.from_host}, done);
  } else if (const auto* recorded = std::get_if<Recorded>(&step.work)) {
    simulation_.after(recorded->time * (recorded->is_compute ? actor.pace : 1), done);
  } else if (options_.free_network) {
    simulation_.after({}, done);
  } else {
    const auto& collective = std::get<Collective>(step.work);
    for (const TaskId id : tasks) {
      if (call_of(id) == call_of(first)) continue;
      throw SimulationError(fmt::format("{} is in {} while {} is in {}", describe_actor(first.actor),
                                        describe_task(first), describe_actor(id.actor), describe_task(id)));
    }
    hold_sms(tasks, 1);
    runners_[actor.groups[collective.group_slot]]->start(call_of(first), collective.repeats, done);
  }
}

// NCCL's thread blocks keep their SMs for as long as the kernel runs.
void JobSimulation::hold_sms(std::span<const TaskId> tasks, int sign) {
  const auto* collective = std::get_if<Collective>(&step_of(tasks.front()).work);
  if (collective == nullptr || !collective->holds_sms || options_.free_network) return;
  const int group = folded_.actors[tasks.front().actor].groups[collective->group_slot];
  const int blocks = folded_.groups[group].activities[call_of(tasks.front())].blocks;
  for (const TaskId id : tasks) {
    Processor& processor = processors_[id.actor];
    processor.blocks_held += sign * blocks;
    const double lost =
        processor.blocks_held > 0 ? overlap_loss_ + processor.share_per_block * processor.blocks_held : 0;
    simulation_.set_capacity(processor.sms.resource, std::max(0.1, 1 - lost));
  }
}

std::string JobSimulation::describe_task(TaskId id) const {
  const auto* collective = std::get_if<Collective>(&step_of(id).work);
  const std::string what = collective != nullptr
                               ? fmt::format("{} of {}", name_of(collective->call.op), to_string(collective->call.size))
                               : step_of(id).label;
  return fmt::format("step {} ({})", id.task, what);
}

JobResult JobSimulation::finish() {
  run(simulation_);
  JobResult result;
  TaskId last;
  std::vector<Duration> actor_finish(folded_.actors.size());
  for (int actor = 0; actor < std::ssize(folded_.actors); ++actor) {
    for (TaskId id{actor, 0}; id.task < step_count(actor); ++id.task) {
      actor_finish[actor] = std::max(actor_finish[actor], end_of(id));
      if (end_of(id) >= end_of(last)) last = id;
      if (options_.record_timeline)
        result.timeline.push_back({folded_.actors[actor].rank, id.task, end_of(released_by(id)), end_of(id)});
    }
  }
  result.time = end_of(last);
  for (const int actor : folded_.actor_of_rank) result.rank_finish.push_back(actor_finish[actor]);
  std::vector<const Program*> programs;
  programs.reserve(folded_.actors.size());
  for (int actor = 0; actor < std::ssize(folded_.actors); ++actor)
    programs.push_back(&job_.programs[program_of(actor)]);
  CriticalPath path = critical_path(*this, programs, last, job_.parts.size());
  result.parts = std::move(path.parts);
  result.waiting = path.waiting;
  return result;
}

}  // namespace

double steps_in(const Job& job, const FoldedJob& folded) {
  size_t steps = 0;
  for (const FoldedJob::Actor& actor : folded.actors) steps += job.programs[job.ranks[actor.rank].program].steps.size();
  return static_cast<double>(steps);
}

JobResult simulate_folded(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options) {
  return JobSimulation(job, folded, network, options).finish();
}

}  // namespace gradwire
