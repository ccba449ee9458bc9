#include "sim/task_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sim/error.h"

namespace gradwire {
namespace {

int replace_last(std::vector<int>& last, int index, int task) {
  if (index >= std::ssize(last)) last.resize(index + 1, -1);
  return std::exchange(last[index], task);
}

}  // namespace

void Script::add(int stream, int barrier_slot, std::span<const int> after) {
  const int task = static_cast<int>(tasks_.size());
  tasks_.push_back({barrier_slot});
  const int on_stream = replace_last(last_on_stream_, stream, task);
  const int in_slot = barrier_slot == kAlone ? on_stream : replace_last(last_in_slot_, barrier_slot, task);
  follow(on_stream);
  if (in_slot != on_stream) follow(in_slot);
  for (const int predecessor : after) follow(predecessor);
}

void Script::reserve(size_t tasks) {
  tasks_.reserve(tasks);
  edges_.reserve(2 * tasks);
}

void Script::follow(int predecessor) {
  if (predecessor < 0) return;
  const int task = static_cast<int>(tasks_.size()) - 1;
  if (predecessor >= task) throw std::logic_error("a task can wait only for earlier ones");
  edges_.push_back({task, std::exchange(tasks_[predecessor].first_edge, static_cast<int>(edges_.size()))});
  ++tasks_.back().predecessors;
}

void TaskGraph::add_actor(const Script& script, std::vector<int> barriers) {
  for (const int barrier : barriers) {
    if (barrier < 0) continue;
    if (barrier >= std::ssize(barriers_)) barriers_.resize(barrier + 1);
    barriers_[barrier].participants.push_back(static_cast<int>(actors_.size()));
  }
  Actor& actor = actors_.emplace_back(Actor{&script, std::move(barriers)});
  actor.records.resize(script.size());
  actor.waits_left.reserve(script.size());
  for (const Script::Task& task : script.tasks_) actor.waits_left.push_back(task.predecessors);
  tasks_left_ += script.size();
}

void TaskGraph::run(Simulation& simulation) {
  simulation_ = &simulation;
  for (int actor = 0; actor < std::ssize(actors_); ++actor) {
    for (int task = 0; task < std::ssize(actors_[actor].waits_left); ++task) {
      if (actors_[actor].waits_left[task] == 0) reach({actor, task}, {});
    }
  }
  simulation.run();
  if (tasks_left_ > 0) throw SimulationError("deadlock: no event is pending, but work is left:" + who_waits_for_whom());
}

void TaskGraph::reach(TaskId id, TaskId releaser) {
  const Actor& actor = actors_[id.actor];
  const int slot = actor.script->tasks_[id.task].barrier_slot;
  if (slot == Script::kAlone) {
    launch({&id, 1}, releaser);
    return;
  }
  Barrier& barrier = barriers_.at(actor.barriers.at(slot));
  barrier.present.push_back(id);
  if (barrier.present.size() < barrier.participants.size()) return;
  launch(barrier.present, releaser);
  barrier.present.clear();
}

void TaskGraph::launch(std::span<const TaskId> tasks, TaskId releaser) {
  if (free_tags_.empty()) {
    free_tags_.push_back(running_.size());
    running_.emplace_back();
  }
  const uint32_t tag = free_tags_.back();
  free_tags_.pop_back();
  running_[tag].assign(tasks.begin(), tasks.end());
  for (const TaskId id : tasks) actors_[id.actor].records[id.task].released_by = releaser;
  begin(tasks, {this, tag});
}

void TaskGraph::wake(uint32_t tag) {
  ended_.swap(running_[tag]);
  free_tags_.push_back(tag);
  end(ended_);
  tasks_left_ -= ended_.size();
  for (const TaskId id : ended_) {
    Actor& actor = actors_[id.actor];
    actor.records[id.task].end = simulation_->now();
    actor.waits_left[id.task] = -1;
    const Script& script = *actor.script;
    for (int edge = script.tasks_[id.task].first_edge; edge >= 0; edge = script.edges_[edge].next) {
      const int successor = script.edges_[edge].successor;
      if (--actor.waits_left[successor] == 0) reach({id.actor, successor}, id);
    }
  }
}

std::string TaskGraph::who_waits_for_whom() const {
  constexpr int kMostLines = 8;
  std::string report;
  int lines = 0;
  for (const Barrier& barrier : barriers_) {
    if (barrier.present.empty() || ++lines > kMostLines) continue;
    const auto absent = std::ranges::find_if(barrier.participants, [&](int actor) {
      return std::ranges::find(barrier.present, actor, &TaskId::actor) == barrier.present.end();
    });
    const TaskId waiter = barrier.present.front();
    report += fmt::format("\n  {} waits in {} for {}", describe_actor(waiter.actor), describe_task(waiter),
                          describe_actor(absent == barrier.participants.end() ? waiter.actor : *absent));
  }
  return lines > kMostLines ? fmt::format("{}\n  and {} more", report, lines - kMostLines) : report;
}

}  // namespace gradwire
