#include "models/packet/replay.h"

#include <algorithm>
#include <stdexcept>

namespace gradwire::packet {

Replay::Replay(const Schedule& schedule, Events events)
    : schedule_(schedule),
      events_(std::move(events)),
      buses_(schedule),
      fabric_(schedule),
      aggregation_{{}, schedule, buses_, fabric_},
      switchml_(aggregation_),
      workers_(schedule.workers.size()),
      connections_(schedule.connections.size()) {
  for (size_t id = 0; id < connections_.size(); ++id) {
    connections_[id].spec = &schedule.connections[id];
    connections_[id].room = connections_[id].spec->window;
  }
  for (size_t number = 0; number < schedule.calls.size(); ++number) {
    const Schedule::Call& own = schedule.calls[number];
    const Schedule::Call next = number + 1 < schedule.calls.size()
                                    ? schedule.calls[number + 1]
                                    : Schedule::Call{connections_.size(), workers_.size()};
    Call& call =
        calls_.emplace_back(Call{own.first_connection, next.first_connection, own.first_worker, next.first_worker});
    for (size_t id = call.first_worker; id < call.end_worker; ++id) {
      Worker& worker = workers_[id];
      worker.call = number;
      worker.program = &schedule.workers[id];
      for (const Schedule::Stage& stage : worker.program->stages) {
        worker.legs.push_back(join_stage(worker, stage));
        call.slices += static_cast<double>(stage.slices) * static_cast<double>(worker.program->rounds);
      }
    }
  }
  for (Connection& connection : connections_) {
    if ((connection.sender == nullptr) != (connection.receiver == nullptr))
      throw std::invalid_argument("a connection needs a worker at each end");
    if (connection.sender != nullptr) connection.wire = wire_for(connection);
  }
  Clock::after(0, [this] {
    for (Connection& connection : connections_) {
      for (int slot = 0; connection.wire && slot < connection.spec->window; ++slot) connection.wire->receive();
    }
  });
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
  if (protocol == "switchml") return switchml_.make_wire(spec, std::move(events));
  const size_t traffic_class = schedule_.calls[connection.sender->call].traffic_class;
  connection.world = std::make_unique<World>(World{{traffic_class}, schedule_, buses_, fabric_});
  if (protocol == "roce") return make_roce_wire(*connection.world, spec, std::move(events));
  if (protocol == "socket") return make_socket_wire(*connection.world, spec, std::move(events));
  throw std::invalid_argument("unknown protocol \"" + protocol + '"');
}

void Replay::start(size_t call) {
  Call& started = calls_[call];
  if (started.workers_left > 0) throw std::invalid_argument("a call was started again before it had ended");
  started.workers_left = started.end_worker - started.first_worker;
  started.slices_done = 0;
  if (started.workers_left == 0) return events_.ended(call);
  for (size_t id = started.first_worker; id < started.end_worker; ++id) {
    workers_[id].rounds = 0;
    workers_[id].phase = Phase::kWaiting;
    try_to_start(workers_[id]);
  }
}

Counters Replay::take_counters(size_t call) {
  Counters sum = std::exchange(aggregation_.counters, {});
  for (size_t id = calls_[call].first_connection; id < calls_[call].end_connection; ++id) {
    const Connection& connection = connections_[id];
    if (connection.world) sum.add(std::exchange(connection.world->counters, {}), connection.spec->wire.copies);
  }
  return sum;
}

size_t Replay::workers_left() const {
  size_t left = 0;
  for (const Call& call : calls_) left += call.workers_left;
  return left;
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
  buses_.move(worker.legs[worker.stage], worker.current().slice_bytes, [this, &worker] {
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
  Call& call = calls_[worker.call];
  events_.progressed(++call.slices_done / call.slices);
  if (++worker.slices == worker.current().slices) {
    worker.slices = 0;
    worker.stage = (worker.stage + 1) % worker.legs.size();
    if (worker.stage == 0) ++worker.rounds;
  }
  worker.phase = worker.rounds < worker.program->rounds ? Phase::kWaiting : Phase::kDone;
  if (worker.phase == Phase::kDone && --call.workers_left == 0) events_.ended(worker.call);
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
