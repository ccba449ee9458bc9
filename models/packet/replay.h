#pragma once

#include <span>

#include "models/packet/switchml.h"

namespace gradwire::packet {

// Plays the calls of a schedule. A worker waits for a slice on each input of its stage and for room on each output, and
// then moves the slice; what leaves a node goes by a Wire.
class Replay {
 public:
  struct Events {
    std::function<void(double)> progressed;  // Is told the share of a call's slices that is done.
    std::function<void(size_t)> ended;       // Is told the call.
  };

  Replay(const Schedule& schedule, Events events);

  // A call may be started again once it has ended. Its connections then go on from the state that they were left in.
  void start(size_t call);
  // What has been counted of a call since this was last asked.
  Counters take_counters(size_t call);
  size_t workers_left() const;
  const Fabric& fabric() const { return fabric_; }

 private:
  enum class Phase { kWaiting, kMoving, kAwaitingTails, kDone };

  struct Call {
    size_t first_worker;
    size_t end_worker;
    size_t workers_left = 0;
    double slices = 0;
    double slices_done = 0;
    std::map<int64_t, World> worlds;  // Of its wires, by the copies that each stands for.
  };
  struct Connection;
  // A few connections, in `ends_`.
  using Ends = std::span<Connection* const>;
  struct Stage {
    int64_t slices = 0;
    double slice_bytes = 0;
    const Schedule::Leg* leg = nullptr;
    Ends inputs;
    Ends outputs;
    Picoseconds period = 0;  // The least time from the move of one slice to that of the next.
  };
  // All that a slice needs is held here, since a large call's workers are far too many for the cache.
  struct Worker {
    Phase phase = Phase::kDone;
    uint32_t call = 0;
    Picoseconds overhead = 0;
    Picoseconds next_move = 0;
    Stage current;  // Its slices count down.
    int64_t rounds_left = 0;
    size_t stage = 0;
    std::vector<Stage> stages;
  };
  struct Connection {
    Picoseconds latency = 0;
    Picoseconds credit_latency = 0;
    Picoseconds sweep = 0;
    Worker* sender = nullptr;
    Worker* receiver = nullptr;
    std::unique_ptr<Wire> wire;  // Null inside a node.
    bool streams = false;
    int room = 0;
    int heads = 0;  // Slices that the receiver may start on.
    int tails = 0;  // Slices that it may finish.
  };

  void add_worker(size_t id, size_t call);
  Ends join(const std::vector<size_t>& ids, Worker& worker, Worker* Connection::*end);
  std::unique_ptr<Wire> wire_for(Connection& connection, const Schedule::Connection& spec);
  void try_to_start(Worker& worker);
  void move(Worker& worker);
  void try_to_finish(Worker& worker);
  void advance(Worker& worker);
  void deliver_head(Connection& connection);
  void deliver_tail(Connection& connection);
  void make_room(Connection& connection, Picoseconds delay);

  const Schedule& schedule_;
  Events events_;
  Buses buses_;
  Fabric fabric_;
  World aggregation_;  // SwitchML's wires share their hosts and switches, and so their counters.
  SwitchMl switchml_;
  std::vector<Worker> workers_;
  std::vector<Connection> connections_;
  std::vector<Connection*> ends_;
  std::deque<Call> calls_;
};

}  // namespace gradwire::packet
