#pragma once

#include "models/packet/switchml.h"

namespace gradwire::packet {

// Plays a schedule's workers. A worker waits for a slice on each input of its stage and for room on each output, and
// then moves the slice; what leaves a node goes by a Wire.
class Replay {
 public:
  // `progressed` is told the share of the slices that is done.
  Replay(World& world, std::function<void(double)> progressed);

  // Returns when the last worker ended. Throws if they wait for each other.
  Picoseconds run();

 private:
  enum class Phase { kWaiting, kMoving, kAwaitingTails, kDone };

  struct Worker {
    const Schedule::Worker* program;
    std::vector<Schedule::Leg> legs;  // By stage.
    Phase phase = Phase::kWaiting;
    size_t stage = 0;
    int64_t slices = 0;  // Done in this stage.
    int64_t rounds = 0;

    const Schedule::Stage& current() const { return program->stages[stage]; }
  };
  struct Connection {
    const Schedule::Connection* spec;
    Worker* sender = nullptr;
    Worker* receiver = nullptr;
    std::unique_ptr<Wire> wire;
    int room = 0;
    int heads = 0;  // Slices that the receiver may start on.
    int tails = 0;  // Slices that it may finish.
  };

  Schedule::Leg join_stage(Worker& worker, const Schedule::Stage& stage);
  std::unique_ptr<Wire> wire_for(Connection& connection);
  void try_to_start(Worker& worker);
  void move(Worker& worker);
  void try_to_finish(Worker& worker);
  void advance(Worker& worker);
  void deliver_head(Connection& connection);
  void deliver_tail(Connection& connection);
  void make_room(Connection& connection, Picoseconds delay);

  World& world_;
  std::function<void(double)> progressed_;
  SwitchMl switchml_;
  std::vector<Worker> workers_;
  std::vector<Connection> connections_;
  size_t workers_left_;
  double slices_ = 0;
  double slices_done_ = 0;
};

}  // namespace gradwire::packet
