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
  void add_actor(const Script& script, std::vector<int> barriers);

  // Throws SimulationError, saying who waits for whom, if the events run out while work is left.
  void run(Simulation& simulation);

  Duration end_of(TaskId id) const { return id.actor < 0 ? Duration() : record(id).end; }
  // The task whose end let this one start: the way back along the critical path. Its actor is -1 at time zero.
  TaskId released_by(TaskId id) const { return record(id).released_by; }

 protected:
  // For a barrier, `tasks` holds that of each participant.
  virtual void begin(std::span<const TaskId> tasks, Wakeup done) = 0;
  virtual void end(std::span<const TaskId> tasks) = 0;
  virtual std::string describe_actor(int actor) const = 0;
  virtual std::string describe_task(TaskId id) const = 0;

 private:
  struct Record {
    Duration end;
    TaskId released_by;
  };
  struct Actor {
    const Script* script;
    std::vector<int> barriers;
    std::vector<int> waits_left;  // By task; -1 once it is done.
    std::vector<Record> records;
  };
  struct Barrier {
    std::vector<int> participants;
    std::vector<TaskId> present;
  };

  const Record& record(TaskId id) const { return actors_[id.actor].records[id.task]; }
  void reach(TaskId id, TaskId releaser);
  void launch(std::span<const TaskId> tasks, TaskId releaser);
  void wake(uint32_t tag) override;
  std::string who_waits_for_whom() const;

  Simulation* simulation_ = nullptr;
  std::vector<Actor> actors_;
  std::vector<Barrier> barriers_;
  std::vector<std::vector<TaskId>> running_;  // By tag.
  std::vector<uint32_t> free_tags_;
  std::vector<TaskId> ended_;
  size_t tasks_left_ = 0;
};

}  // namespace gradwire
