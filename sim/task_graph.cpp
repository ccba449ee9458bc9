#include "sim/task_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "sim/digest.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kTasksAhead = 24;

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
  if (tasks_.back().predecessors == 0) first_tasks_.push_back(task);
}

std::vector<std::vector<int>> Script::predecessors() const {
  std::vector<std::vector<int>> all(tasks_.size());
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    for (int edge = tasks_[task].first_edge; edge >= 0; edge = edges_[edge].next)
      all[edges_[edge].successor].push_back(task);
  }
  return all;
}

uint64_t Script::signature() const {
  Digest digest;
  digest.add(tasks_.size());
  for (const Task& task : tasks_) digest.add_pair(task.barrier_slot, task.first_edge);
  for (const Edge& edge : edges_) digest.add_pair(edge.successor, edge.next);
  return digest.value();
}

void Script::reserve(size_t tasks) {
  tasks_.reserve(tasks);
  edges_.reserve(2 * tasks);
}

void Script::follow(int predecessor) {
  if (predecessor < 0) return;
  const int task = static_cast<int>(tasks_.size()) - 1;
  precondition(predecessor < task, "a task waits only for earlier ones");
  edges_.push_back({task, std::exchange(tasks_[predecessor].first_edge, static_cast<int>(edges_.size()))});
  ++tasks_.back().predecessors;
}

void TaskGraph::add_actor(const Script& script, const std::vector<int>& barriers) {
  for (size_t slot = 0; slot < script.last_in_slot_.size(); ++slot) {
    precondition(script.last_in_slot_[slot] < 0 || (slot < barriers.size() && barriers[slot] >= 0),
                 "each slot that a script uses stands for a barrier");
  }
  for (const int barrier : barriers) {
    if (barrier < 0) continue;
    if (barrier >= std::ssize(barriers_)) barriers_.resize(barrier + 1);
    ++barriers_[barrier].participants;
  }
  actors_.push_back({.script = &script, .first_slot = static_cast<uint32_t>(barrier_of_slot_.size())});
  barrier_of_slot_.insert(barrier_of_slot_.end(), barriers.begin(), barriers.end());
  tasks_left_ += script.size();
}

void TaskGraph::lay_out_barriers() {
  for (Barrier& barrier : barriers_) {
    barrier.first_place = present_.size();
    present_.resize(present_.size() + barrier.participants);
  }
}

void TaskGraph::lay_out_records() {
  records_.resize(tasks_left_);
  std::map<const Script*, std::vector<Actor*>> followers;
  for (Actor& actor : actors_) followers[actor.script].push_back(&actor);
  Record* first = records_.data();
  for (const auto& [script, actors] : followers) {
    for (size_t place = 0; place < actors.size() && script->size() > 0; ++place) {
      actors[place]->records = first + place;
      actors[place]->stride = actors.size();
    }
    first += actors.size() * script->size();
  }
}

void TaskGraph::run(Simulation& simulation) {
  simulation_ = &simulation;
  lay_out_records();
  lay_out_barriers();
  for (int actor = 0; actor < std::ssize(actors_); ++actor) {
    for (const int task : actors_[actor].script->first_tasks_) reach({actor, task}, {});
  }
  simulation.run();
  if (tasks_left_ > 0) throw SimulationError("deadlock: no event is pending, but work is left:" + who_waits_for_whom());
}

void TaskGraph::reach(TaskId id, TaskId releaser) {
  const Actor& actor = actors_[id.actor];
  const int slot = actor.script->tasks_[id.task].barrier_slot;
  if (slot == Script::kAlone) {
    if (free_places_.empty()) {
      free_places_.push_back(running_alone_.size());
      running_alone_.emplace_back();
    }
    const uint32_t place = free_places_.back();
    free_places_.pop_back();
    running_alone_[place] = id;
    record(id).released_by = releaser;
    return begin({&id, 1}, Script::kAlone, {this, static_cast<uint32_t>(barriers_.size()) + place});
  }
  const int number = barrier_of_slot_[actor.first_slot + slot];
  Barrier& barrier = barriers_[number];
  present_[barrier.first_place + barrier.arrivals] = id;
  if (++barrier.arrivals < barrier.participants) return;
  for (const TaskId present : present_at(barrier)) record(present).released_by = releaser;
  begin(present_at(barrier), number, {this, static_cast<uint32_t>(number)});
}

void TaskGraph::wake(uint32_t tag) {
  if (tag < barriers_.size()) {
    ended_.clear();
    for (const TaskId id : present_at(barriers_[tag])) ended_.push_back(id);
    barriers_[tag].arrivals = 0;
    return complete(ended_, static_cast<int>(tag));
  }
  const TaskId id = running_alone_[free_places_.emplace_back(tag - barriers_.size())];
  complete({&id, 1}, Script::kAlone);
}

void TaskGraph::complete(std::span<const TaskId> tasks, int barrier) {
  end(tasks, barrier);
  tasks_left_ -= tasks.size();
  const Duration now = simulation_->now();
  for (const TaskId id : tasks) {
    Actor& actor = actors_[id.actor];
    record(id).end = now;
    if (std::exchange(actor.finish, now) < now || id.task > actor.last.task) actor.last = id;
    const Script& script = *actor.script;
    // A job has too many scripts and records for the processor to see that each is read in order.
    if (const int ahead = id.task + kTasksAhead; ahead < std::ssize(script.tasks_)) {
      __builtin_prefetch(&record({id.actor, ahead}));
      __builtin_prefetch(&script.tasks_[ahead]);
      const size_t edge = script.tasks_[id.task].first_edge + 2 * kTasksAhead;
      if (edge < script.edges_.size()) __builtin_prefetch(&script.edges_[edge]);
    }
    for (int edge = script.tasks_[id.task].first_edge; edge >= 0; edge = script.edges_[edge].next) {
      const TaskId next{id.actor, script.edges_[edge].successor};
      const int predecessors = script.tasks_[next.task].predecessors;
      if (predecessors == 1 || ++record(next).released_by.task == predecessors - 1) reach(next, id);
    }
  }
}

int TaskGraph::absent_from(int barrier) const {
  const std::span<const TaskId> present = present_at(barriers_[barrier]);
  for (uint32_t slot = 0; slot < barrier_of_slot_.size(); ++slot) {
    if (barrier_of_slot_[slot] != barrier) continue;
    const auto actor = std::ranges::upper_bound(actors_, slot, {}, &Actor::first_slot) - actors_.begin() - 1;
    if (std::ranges::count(present, actor, &TaskId::actor) == 0) return static_cast<int>(actor);
  }
  return present.front().actor;
}

std::string TaskGraph::who_waits_for_whom() const {
  constexpr int kMostLines = 8;
  std::string report;
  int lines = 0;
  for (int barrier = 0; barrier < std::ssize(barriers_); ++barrier) {
    if (barriers_[barrier].arrivals == 0 || ++lines > kMostLines) continue;
    const TaskId waiter = present_at(barriers_[barrier]).front();
    report += fmt::format("\n  {} waits in {} for {}", describe_actor(waiter.actor), describe_task(waiter),
                          describe_actor(absent_from(barrier)));
  }
  return lines > kMostLines ? fmt::format("{}\n  and {} more", report, lines - kMostLines) : report;
}

}  // namespace gradwire
