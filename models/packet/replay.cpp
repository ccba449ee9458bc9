#include "models/packet/replay.h"

#include <algorithm>
#include <stdexcept>

namespace gradwire::packet {

Replay::Replay(World& world, std::function<void(double)> progressed)
    : world_(world),
      progressed_(std::move(progressed)),
      switchml_(world),
      workers_(world.schedule.workers.size()),
      connections_(world.schedule.connections.size()),
      workers_left_(workers_.size()) {
  for (size_t id = 0; id < connections_.size(); ++id) {
    connections_[id].spec = &world.schedule.connections[id];
    connections_[id].room = connections_[id].spec->window;
  }
  for (size_t id = 0; id < workers_.size(); ++id) {
    Worker& worker = workers_[id];
    worker.program = &world.schedule.workers[id];
    for (const Schedule::Stage& stage : worker.program->stages) {
      worker.legs.push_back(join_stage(worker, stage));
      slices_ += static_cast<double>(stage.slices) * static_cast<double>(worker.program->rounds);
    }
  }
  for (Connection& connection : connections_) {
    if ((connection.sender == nullptr) != (connection.receiver == nullptr))
      throw std::invalid_argument("a connection needs a worker at each end");
    connection.wire = wire_for(connection);
  }
}

Schedule::Leg Replay::join_stage(Worker& worker, const Schedule::Stage& stage) {
  Schedule::Leg whole{worker.program->rate, {}};
  const auto include = [&whole](const Schedule::Leg& leg) {
    whole.cap = std::min(whole.cap, leg.cap);
    whole.uses.insert(whole.uses.end(), leg.uses.begin(), leg.uses.end());
  };
  for (const size_t id : stage.inputs) {
    connections_[id].receiver = &worker;
    include(connections_[id].spec->load);
  }
  for (const size_t id : stage.outputs) {
    connections_[id].sender = &worker;
    include(connections_[id].spec->store);
  }
  return whole;
}

std::unique_ptr<Wire> Replay::wire_for(Connection& connection) {
  const Schedule::Connection& spec = *connection.spec;
  const std::string& protocol = spec.wire.protocol;
  if (protocol.empty()) return nullptr;
  Wire::Events events{[this, &connection] { make_room(connection, 0); },
                      [this, &connection] { deliver_head(connection); },
                      [this, &connection] { deliver_tail(connection); }};
  if (protocol == "roce") return make_roce_wire(world_, spec, std::move(events));
  if (protocol == "socket") return make_socket_wire(world_, spec, std::move(events));
  if (protocol == "switchml") return switchml_.make_wire(spec, std::move(events));
  throw std::invalid_argument("unknown protocol \"" + protocol + '"');
}

Picoseconds Replay::run() {
  Clock::after(0, [this] {
    for (Connection& connection : connections_) {
      for (int slot = 0; connection.wire && slot < connection.room; ++slot) connection.wire->receive();
    }
    for (Worker& worker : workers_) try_to_start(worker);
  });
  Clock::run();
  if (workers_left_ > 0) {
    throw std::runtime_error("deadlock: " + std::to_string(workers_left_) +
                             " workers wait for each other, or for links that PFC has paused in a cycle");
  }
  return Clock::now();
}

void Replay::try_to_start(Worker& worker) {
  if (worker.phase != Phase::kWaiting) return;
  const Schedule::Stage& stage = worker.current();
  for (const size_t id : stage.inputs) {
    if (connections_[id].heads == 0) return;
  }
  for (const size_t id : stage.outputs) {
    if (connections_[id].room == 0) return;
  }
  for (const size_t id : stage.inputs) --connections_[id].heads;
  for (const size_t id : stage.outputs) --connections_[id].room;
  worker.phase = Phase::kMoving;
  Clock::after(worker.program->overhead, [this, &worker] { move(worker); });
}

void Replay::move(Worker& worker) {
  for (const size_t id : worker.current().outputs) {
    if (!connections_[id].wire) deliver_head(connections_[id]);
  }
  world_.buses.move(worker.legs[worker.stage], worker.current().slice_bytes, [this, &worker] {
    worker.phase = Phase::kAwaitingTails;
    try_to_finish(worker);
  });
}

void Replay::try_to_finish(Worker& worker) {
  if (worker.phase != Phase::kAwaitingTails) return;
  const Schedule::Stage& stage = worker.current();
  for (const size_t id : stage.inputs) {
    if (connections_[id].tails == 0) return;
  }
  for (const size_t id : stage.inputs) {
    Connection& input = connections_[id];
    --input.tails;
    input.wire ? input.wire->receive() : make_room(input, input.spec->credit_latency);
  }
  for (const size_t id : stage.outputs) {
    Connection& output = connections_[id];
    output.wire ? output.wire->send() : deliver_tail(output);
  }
  advance(worker);
}

void Replay::advance(Worker& worker) {
  progressed_(++slices_done_ / slices_);
  if (++worker.slices == worker.current().slices) {
    worker.slices = 0;
    worker.stage = (worker.stage + 1) % worker.legs.size();
    if (worker.stage == 0) ++worker.rounds;
  }
  worker.phase = worker.rounds < worker.program->rounds ? Phase::kWaiting : Phase::kDone;
  if (worker.phase == Phase::kDone && --workers_left_ == 0) Clock::stop();
  try_to_start(worker);
}

// Only a protocol whose flags travel in the data lets the receiver start before the tail is in.
void Replay::deliver_head(Connection& connection) {
  if (!connection.spec->streams) return;
  Clock::after(connection.spec->latency, [this, &connection] {
    ++connection.heads;
    try_to_start(*connection.receiver);
  });
}

void Replay::deliver_tail(Connection& connection) {
  Clock::after(connection.spec->latency, [this, &connection] {
    ++connection.tails;
    if (connection.spec->streams) return try_to_finish(*connection.receiver);
    ++connection.heads;
    try_to_start(*connection.receiver);
  });
}

void Replay::make_room(Connection& connection, Picoseconds delay) {
  Clock::after(delay, [this, &connection] {
    ++connection.room;
    try_to_start(*connection.sender);
  });
}

}  // namespace gradwire::packet
