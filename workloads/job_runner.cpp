#include "workloads/job_runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "models/engine/player.h"
#include "sim/error.h"
#include "sim/task_graph.h"
#include "workloads/job_folding.h"

namespace gradwire {
namespace {

// About 2 GiB of records.
constexpr double kMostSteps = 1e8;
// Fewer take under a tenth of a second, which is not worth any error.
constexpr double kFewestStepsToSkip = 3e5;
// As shares of the whole time.
constexpr double kMostDoubtOfTime = 0.005;
constexpr double kMostDoubtOfPart = 0.05;

double steps_in(const Job& job, const FoldedJob& folded) {
  size_t steps = 0;
  for (const FoldedJob::Actor& actor : folded.actors) steps += job.programs[job.ranks[actor.rank].program].steps.size();
  return static_cast<double>(steps);
}

// Carries out the calls of one group, one at a time: as one activity each, or slice by slice on the chunk engine.
class GroupRunner : private Process {
 public:
  GroupRunner(Simulation& simulation, const FoldedJob::Meeting& meeting) : simulation_(simulation), meeting_(meeting) {}

  void prepare_chunks(Network& network, Group group, const std::vector<int>& link_numbers) {
    if (group.communicator().ranks() < 2) return;
    for (const FoldedJob::Activity& activity : meeting_.activities) {
      const nccl::Choice choice = network.choose(group, activity.call);
      Played& played = *played_.emplace_back(std::make_unique<Played>());
      played.wiring = network.wiring(group, activity.call.op, choice);
      played.start_up = network.start_up(group, activity.call.op);
      played.chunking = network.chunking(group, activity.call, choice);
      std::vector<ResourceId> resources;
      resources.reserve(played.wiring.links.size());
      for (const ResourceId link : played.wiring.links) resources.push_back(link_numbers[link]);
      played.player.emplace(simulation_, played.wiring, resources);
    }
  }

  void begin(int call, int repeats, Wakeup done) {
    call_ = call;
    repeats_ = repeats;
    done_ = done;
    if (!played_.empty()) return wake(kNextCall);
    const FoldedJob::Activity& activity = meeting_.activities[call];
    if (!activity.uses.empty()) return simulation_.after(activity.delay * repeats, {this, kStarted});
    // Nothing can slow it, so one event will do.
    simulation_.after(activity.delay * repeats + seconds(activity.work * repeats / activity.cap), done);
  }

 private:
  enum Tag : uint32_t { kNextCall, kStarted };
  struct Played {
    Wiring wiring;
    Chunking chunking;
    Duration start_up;
    std::optional<Player> player;
  };

  void wake(uint32_t tag) override {
    if (tag == kNextCall) {
      const bool is_over = repeats_-- == 0;
      simulation_.after(is_over ? Duration() : played_[call_]->start_up, is_over ? done_ : Wakeup{this, kStarted});
    } else if (played_.empty()) {
      const FoldedJob::Activity& activity = meeting_.activities[call_];
      simulation_.start(activity.work * repeats_, {activity.uses, activity.cap}, done_);
    } else {
      played_[call_]->player->play(played_[call_]->chunking, {this, kNextCall});
    }
  }

  Simulation& simulation_;
  const FoldedJob::Meeting& meeting_;
  std::vector<std::unique_ptr<Played>> played_;
  int call_ = 0;
  int repeats_ = 0;
  Wakeup done_;
};

class JobRunner : private TaskGraph {
 public:
  JobRunner(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options);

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
  Duration length_of(TaskId id) const { return end_of(id) - end_of(released_by(id)); }

  void begin(std::span<const TaskId> tasks, Wakeup done) override;
  void end(std::span<const TaskId> tasks) override { hold_sms(tasks, -1); }
  void hold_sms(std::span<const TaskId> tasks, int sign);
  std::string describe_actor(int actor) const override { return fmt::format("rank {}", folded_.actors[actor].rank); }
  std::string describe_task(TaskId id) const override;
  std::vector<TaskId> main_kernels(int actor) const;
  void add_time(TaskId id, const std::vector<TaskId>& kernels, std::vector<Duration>& parts) const;
  void break_down(TaskId last, JobResult& result) const;

  const Job& job_;
  RunOptions options_;
  const FoldedJob& folded_;
  Simulation simulation_;
  std::vector<Script> scripts_;
  std::vector<Processor> processors_;
  std::deque<GroupRunner> groups_;
};

JobRunner::JobRunner(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options)
    : job_(job), options_(options), folded_(folded) {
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
  const double interference = network.constants().number("nccl.sm_interference");
  for (const FoldedJob::Actor& actor : folded_.actors) {
    const Rank& rank = job.ranks[actor.rank];
    add_actor(scripts_[rank.program], actor.meetings);
    processors_.push_back({{simulation_.add_resource(1)}, interference / network.cluster().gpu(rank.gpu).sms});
  }
  for (const FoldedJob::Meeting& meeting : folded_.meetings) {
    GroupRunner& runner = groups_.emplace_back(simulation_, meeting);
    if (network.options().engine != Engine::kChunk || meeting.activities.empty()) continue;
    std::vector<GpuId> gpus;
    for (const int rank : job.groups[meeting.group]) gpus.push_back(job.ranks[rank].gpu);
    runner.prepare_chunks(network, network.group(gpus), folded_.link_numbers);
  }
}

void JobRunner::begin(std::span<const TaskId> tasks, Wakeup done) {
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
    groups_[actor.meetings[collective.group_slot]].begin(call_of(first), collective.repeats, done);
  }
}

// NCCL's thread blocks keep their SMs for as long as the kernel runs.
void JobRunner::hold_sms(std::span<const TaskId> tasks, int sign) {
  const auto* collective = std::get_if<Collective>(&step_of(tasks.front()).work);
  if (collective == nullptr || !collective->holds_sms || options_.free_network) return;
  const int meeting = folded_.actors[tasks.front().actor].meetings[collective->group_slot];
  const int blocks = folded_.meetings[meeting].activities[call_of(tasks.front())].blocks;
  for (const TaskId id : tasks) {
    Processor& processor = processors_[id.actor];
    processor.blocks_held += sign * blocks;
    simulation_.set_capacity(processor.sms.resource,
                             std::max(0.1, 1 - processor.share_per_block * processor.blocks_held));
  }
}

std::string JobRunner::describe_task(TaskId id) const {
  const auto* collective = std::get_if<Collective>(&step_of(id).work);
  const std::string what = collective != nullptr
                               ? fmt::format("{} of {}", name_of(collective->call.op), to_string(collective->call.size))
                               : step_of(id).label;
  return fmt::format("step {} ({})", id.task, what);
}

std::vector<TaskId> JobRunner::main_kernels(int actor) const {
  std::vector<TaskId> kernels;
  for (TaskId id{actor, 0}; id.task < step_count(actor); ++id.task) {
    if (step_of(id).stream == 0 && std::holds_alternative<Compute>(step_of(id).work)) kernels.push_back(id);
  }
  return kernels;
}

// While a step of another stream runs beside its rank's kernels, the time is theirs.
void JobRunner::add_time(TaskId id, const std::vector<TaskId>& kernels, std::vector<Duration>& parts) const {
  const Duration start = end_of(released_by(id));
  Duration exposed = length_of(id);
  if (step_of(id).stream != 0) {
    auto kernel = std::ranges::upper_bound(kernels, start, {}, [&](TaskId one) { return end_of(one); });
    for (; kernel != kernels.end() && end_of(released_by(*kernel)) < end_of(id); ++kernel) {
      const Duration shared = std::min(end_of(id), end_of(*kernel)) - std::max(start, end_of(released_by(*kernel)));
      parts.at(step_of(*kernel).part) += shared;
      exposed -= shared;
    }
  }
  parts.at(step_of(id).part) += exposed;
}

void JobRunner::break_down(TaskId last, JobResult& result) const {
  result.parts.resize(job_.parts.size());
  std::map<int, std::vector<TaskId>> kernels_on_path;  // By actor.
  for (TaskId id = last; id.actor >= 0; id = released_by(id)) {
    const auto [kernels, is_new] = kernels_on_path.try_emplace(id.actor);
    if (is_new) kernels->second = main_kernels(id.actor);
    add_time(id, kernels->second, result.parts);
  }
  if (kernels_on_path.empty()) return;
  const auto compute_of = [&](const auto& entry) {
    Duration sum;
    for (const TaskId id : entry.second) sum += length_of(id);
    return sum;
  };
  const auto& [actor, kernels] = *std::ranges::max_element(kernels_on_path, {}, compute_of);
  std::vector<Duration> busiest(job_.parts.size());
  for (TaskId id{actor, 0}; id.task < step_count(actor); ++id.task) busiest.at(step_of(id).part) += length_of(id);
  for (size_t part = 0; part < busiest.size(); ++part) {
    const Duration excess = std::max(Duration(), result.parts[part] - busiest[part]);
    result.parts[part] -= excess;
    result.waiting += excess;
  }
}

JobResult JobRunner::finish() {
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
  break_down(last, result);
  return result;
}

// Empty if the shorter programs number their calls otherwise.
std::optional<JobResult> run_shortened(const Job& job, const Periods& periods, int count, FoldedJob& folded,
                                       Network& network, bool free_network) {
  const Job shorter{periods.programs_with(count), job.ranks, job.groups, job.parts};
  std::vector<ProgramIndex> indexes;
  for (const Program& program : shorter.programs) {
    const std::vector<SlotUse>& usual = folded.programs[indexes.size()].slots;
    if (!std::ranges::equal(indexes.emplace_back(index_of(program)).slots, usual, {}, &SlotUse::calls, &SlotUse::calls))
      return std::nullopt;
  }
  folded.programs.swap(indexes);
  JobResult result = JobRunner(shorter, folded, network, {.free_network = free_network}).finish();
  folded.programs.swap(indexes);
  return result;
}

// `twice` continued for `spans` more times as much as it adds to `once`.
JobResult extended(const JobResult& once, JobResult twice, double spans) {
  const auto gain = [](Duration from, Duration to) { return std::max(Duration(), to - from); };
  const Duration added = gain(once.time, twice.time) * spans;
  // The two critical paths may differ, so a part can shrink. Those that grow share what is added.
  Duration grown = gain(once.waiting, twice.waiting);
  for (size_t part = 0; part < twice.parts.size(); ++part) grown += gain(once.parts[part], twice.parts[part]);
  twice.time += added;
  twice.waiting = twice.time;
  for (size_t part = 0; part < twice.parts.size(); ++part) {
    if (grown > Duration()) twice.parts[part] += added * (gain(once.parts[part], twice.parts[part]) / grown);
    twice.waiting -= twice.parts[part];
  }
  for (size_t rank = 0; rank < twice.rank_finish.size(); ++rank)
    twice.rank_finish[rank] += gain(once.rank_finish[rank], twice.rank_finish[rank]) * spans;
  twice.skipped_periods = true;
  return twice;
}

std::optional<JobResult> run_skipping_periods(const Job& job, FoldedJob& folded, Network& network, bool free_network) {
  if (!job.periods || !network.options().shortcuts.skip_periods) return std::nullopt;
  const Periods& periods = *job.periods;
  if (periods.count < 8 * periods.settled || steps_in(job, folded) < kFewestStepsToSkip) return std::nullopt;
  std::vector<JobResult> runs;
  for (const int halves : {2, 3, 4}) {
    std::optional<JobResult> run =
        run_shortened(job, periods, periods.settled * halves / 2, folded, network, free_network);
    if (!run) return std::nullopt;
    runs.push_back(std::move(*run));
  }
  const double spans = 1.0 * periods.count / periods.settled - 2;
  JobResult result = extended(runs[0], runs[2], spans);
  // How far apart the answers would be at the pace of the first half, and at that of the second.
  const auto doubt = [&](const auto& figure) {
    return std::abs((figure(runs[0]) + figure(runs[2]) - 2 * figure(runs[1])) / result.time) * 2 * spans;
  };
  if (doubt([](const JobResult& run) { return run.time; }) > kMostDoubtOfTime) return std::nullopt;
  for (size_t part = 0; part < job.parts.size(); ++part) {
    if (doubt([part](const JobResult& run) { return run.parts[part]; }) > kMostDoubtOfPart) return std::nullopt;
  }
  return result;
}

}  // namespace

JobResult run_job(const Job& job, Network& network, const RunOptions& options) {
  FoldedJob folded = fold_job(job, network, options.free_network);
  const auto run_whole = [&] { return JobRunner(job, folded, network, options).finish(); };
  std::optional<JobResult> skipping = run_skipping_periods(job, folded, network, options.free_network);
  // A timeline needs every step, but asking for one must not change the answer.
  if (skipping && options.record_timeline) skipping->timeline = run_whole().timeline;
  JobResult result = skipping ? std::move(*skipping) : run_whole();
  result.link_bytes = std::move(folded.link_bytes);
  result.simulated_ranks = static_cast<int>(folded.actors.size());
  return result;
}

}  // namespace gradwire
