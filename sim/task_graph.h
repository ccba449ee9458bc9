#pragma once

#include <span>
#include <string>
#include <vector>

#include "sim/simulation.h"

namespace gradwire {

// Tasks in program order, with what each waits for. Many actors can follow one script.
class Script {
 public:
  static constexpr int kAlone = -1;

  // A task waits for the one before it on its stream, for the one before it in its barrier slot, and for `after`.
  void add(int stream, int barrier_slot, std::span<const int> after);
  void reserve(size_t tasks);
  size_t size() const { return tasks_.size(); }
  int barrier_slot(int task) const { return tasks_[task].barrier_slot; }
  // By task: all that it waits for.
  std::vector<std::vector<int>> predecessors() const;
  // Equal for scripts whose tasks wait for the same.
  uint64_t signature() const;

 private:
  friend class TaskGraph;

  struct Task {
    int barrier_slot;
    int predecessors = 0;
    int first_edge = -1;
  };
  struct Edge {
    int successor;
    int next;
  };

  void follow(int predecessor);

  std::vector<Task> tasks_;
  std::vector<Edge> edges_;
  std::vector<int> first_tasks_;  // They wait for nothing.
  std::vector<int> last_on_stream_;
  std::vector<int> last_in_slot_;
};

struct TaskId {
  int actor = -1;
  int task = -1;
};

// Runs actors through their scripts. A task in a barrier slot starts when every participant of that barrier has reached
// its own, and ends for them all at once. What a task does is up to the subclass.
class TaskGraph : private Process {
 public:
  // `barriers` gives the barrier that each slot of the script stands for, or -1. The script must outlive this.
  void add_actor(const Script& script, const std::vector<int>& barriers);

  // Throws SimulationError, saying who waits for whom, if the events run out while work is left.
  void run(Simulation& simulation);

  Duration end_of(TaskId id) const { return id.actor < 0 ? Duration() : record(id).end; }
  // The task whose end let this one start: the way back along the critical path. Its actor is -1 at time zero.
  TaskId released_by(TaskId id) const { return record(id).released_by; }
  // Of those that ended last, the last in its script. Its actor is -1 if the script is empty.
  TaskId last_task(int actor) const { return actors_[actor].last; }

 protected:
  // For a barrier, `tasks` holds that of each participant. Otherwise `barrier` is Script::kAlone.
  virtual void begin(std::span<const TaskId> tasks, int barrier, Wakeup done) = 0;
  virtual void end(std::span<const TaskId> tasks, int barrier) = 0;
  virtual std::string describe_actor(int actor) const = 0;
  virtual std::string describe_task(TaskId id) const = 0;

 private:
  struct Record {
    Duration end;
    TaskId released_by;  // Until then its task is one less than the number of predecessors that have ended.
  };
  struct Actor {
    const Script* script;
    // Those of one script move through it at about the same pace, so their records of each task lie side by side.
    Record* records = nullptr;
    uint32_t stride = 0;
    uint32_t first_slot = 0;  // In `barrier_of_slot_`.
    TaskId last;
    Duration finish;
  };
  // It has a place in `present_` for each participant.
  struct Barrier {
    uint32_t first_place = 0;
    uint32_t participants = 0;
    uint32_t arrivals = 0;
  };

  Record& record(TaskId id) const {
    return actors_[id.actor].records[static_cast<size_t>(id.task) * actors_[id.actor].stride];
  }
  std::span<const TaskId> present_at(const Barrier& barrier) const {
    return std::span(present_).subspan(barrier.first_place, barrier.arrivals);
  }
  void lay_out_records();
  void lay_out_barriers();
  void reach(TaskId id, TaskId releaser);
  void wake(uint32_t tag) override;
  void complete(std::span<const TaskId> tasks, int barrier);
  int absent_from(int barrier) const;
  std::string who_waits_for_whom() const;

  Simulation* simulation_ = nullptr;
  std::vector<Actor> actors_;
  std::vector<Record> records_;
  std::vector<int> barrier_of_slot_;  // Actor by actor. Flat arrays keep more of a large job in the cache.
  std::vector<TaskId> present_;
  // A wakeup's tag is a barrier's number, or else counts on from those through the lone tasks that are running.
  std::vector<Barrier> barriers_;
  std::vector<TaskId> running_alone_;
  std::vector<uint32_t> free_places_;
  std::vector<TaskId> ended_;
  size_t tasks_left_ = 0;
};

}  // namespace gradwire
