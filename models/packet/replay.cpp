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
  size_t ends = 0;
  for (const Schedule::Worker& worker : schedule.workers) {
    for (const Schedule::Stage& stage : worker.stages) ends += stage.inputs.size() + stage.outputs.size();
  }
  ends_.reserve(ends);
  for (size_t call = 0; call < schedule.calls.size(); ++call) {
    const size_t end = call + 1 < schedule.calls.size() ? schedule.calls[call + 1].first_worker : workers_.size();
    calls_.push_back({schedule.calls[call].first_worker, end});
    for (size_t id = calls_.back().first_worker; id < end; ++id) add_worker(id, call);
  }
  for (size_t id = 0; id < connections_.size(); ++id) {
    Connection& connection = connections_[id];
    const Schedule::Connection& spec = schedule.connections[id];
    if ((connection.sender == nullptr) != (connection.receiver == nullptr))
      throw std::invalid_argument("a connection needs a worker at each end");
    connection.latency = spec.latency;
    connection.credit_latency = spec.credit_latency;
    connection.sweep = spec.sweep;
    connection.streams = spec.streams;
    connection.room = spec.window;
    if (connection.sender != nullptr) connection.wire = wire_for(connection, spec);
  }
  Clock::after(0, [this] {
    for (Connection& connection : connections_) {
      for (int slot = 0; connection.wire && slot < connection.room; ++slot) connection.wire->receive();
    }
  });
}

Replay::Ends Replay::join(const std::vector<size_t>& ids, Worker& worker, Worker* Connection::*end) {
  for (const size_t id : ids) ends_.emplace_back(&connections_[id])->*end = &worker;
  return Ends(ends_).last(ids.size());
}

void Replay::add_worker(size_t id, size_t call) {
  const Schedule::Worker& program = schedule_.workers[id];
  Worker& worker = workers_[id];
  worker.call = static_cast<uint32_t>(call);
  worker.overhead = program.overhead;
  for (const Schedule::Stage& stage : program.stages) {
    Schedule::Leg whole{program.rate, {}};
    const auto include = [&whole](const Schedule::Leg& leg) {
      whole.cap = std::min(whole.cap, leg.cap);
      whole.uses.insert(whole.uses.end(), leg.uses.begin(), leg.uses.end());
    };
    for (const size_t input : stage.inputs) include(schedule_.connections[input].load);
    for (const size_t output : stage.outputs) include(schedule_.connections[output].store);
    const Picoseconds period =
        program.pace ? program.pace->overhead + from_seconds(stage.slice_bytes / program.pace->rate) : 0;
    worker.stages.push_back({stage.slices, stage.slice_bytes, &buses_.shared(whole),
                             join(stage.inputs, worker, &Connection::receiver),
                             join(stage.outputs, worker, &Connection::sender), period});
    calls_[call].slices += static_cast<double>(stage.slices) * static_cast<double>(program.rounds);
  }
}

std::unique_ptr<Wire> Replay::wire_for(Connection& connection, const Schedule::Connection& spec) {
  const std::string& protocol = spec.wire.protocol;
  if (protocol.empty()) return nullptr;
  Wire::Events events{[this, &connection] { make_room(connection, 0); },
                      [this, &connection] { deliver_head(connection); },
                      [this, &connection] { deliver_tail(connection); }};
  if (protocol == "switchml") return switchml_.make_wire(spec, std::move(events));
  const size_t call = connection.sender->call;
  const World fresh{{schedule_.calls[call].traffic_class}, schedule_, buses_, fabric_};
  World& world = calls_[call].worlds.try_emplace(spec.wire.copies, fresh).first->second;
  if (protocol == "roce") return make_roce_wire(world, spec, std::move(events));
  if (protocol == "socket") return make_socket_wire(world, spec, std::move(events));
  throw std::invalid_argument("unknown protocol \"" + protocol + '"');
}

void Replay::start(size_t call) {
  Call& started = calls_[call];
  if (started.workers_left > 0) throw std::invalid_argument("a call was started again before it had ended");
  started.workers_left = started.end_worker - started.first_worker;
  started.slices_done = 0;
  if (started.workers_left == 0) return events_.ended(call);
  for (size_t id = started.first_worker; id < started.end_worker; ++id) {
    Worker& worker = workers_[id];
    worker.rounds_left = schedule_.workers[id].rounds;
    worker.current = worker.stages.front();
    worker.phase = Phase::kWaiting;
    try_to_start(worker);
  }
}

Counters Replay::take_counters(size_t call) {
  Counters sum = std::exchange(aggregation_.counters, {});
  for (auto& [copies, world] : calls_[call].worlds) sum.add(std::exchange(world.counters, {}), copies);
  return sum;
}

size_t Replay::workers_left() const {
  size_t left = 0;
  for (const Call& call : calls_) left += call.workers_left;
  return left;
}

void Replay::try_to_start(Worker& worker) {
  if (worker.phase != Phase::kWaiting) return;
  const Stage& stage = worker.current;
  if (std::ranges::any_of(stage.inputs, [](const Connection* input) { return input->heads == 0; })) return;
  if (std::ranges::any_of(stage.outputs, [](const Connection* output) { return output->room == 0; })) return;
  for (Connection* input : stage.inputs) --input->heads;
  for (Connection* output : stage.outputs) --output->room;
  worker.phase = Phase::kMoving;
  const Picoseconds start = std::max(Clock::now() + worker.overhead, worker.next_move);
  worker.next_move = start + stage.period;
  Clock::at(start, [this, &worker] { move(worker); });
}

void Replay::move(Worker& worker) {
  for (Connection* output : worker.current.outputs) {
    if (!output->wire) deliver_head(*output);
  }
  buses_.move(*worker.current.leg, worker.current.slice_bytes, [this, &worker] {
    worker.phase = Phase::kAwaitingTails;
    try_to_finish(worker);
  });
}

void Replay::try_to_finish(Worker& worker) {
  if (worker.phase != Phase::kAwaitingTails) return;
  const Stage& stage = worker.current;
  if (std::ranges::any_of(stage.inputs, [](const Connection* input) { return input->tails == 0; })) return;
  for (Connection* input : stage.inputs) {
    --input->tails;
    input->wire ? input->wire->receive() : make_room(*input, input->credit_latency);
  }
  for (Connection* output : stage.outputs) output->wire ? output->wire->send() : deliver_tail(*output);
  advance(worker);
}

void Replay::advance(Worker& worker) {
  Call& call = calls_[worker.call];
  events_.progressed(++call.slices_done / call.slices);
  if (--worker.current.slices == 0) {
    worker.stage = (worker.stage + 1) % worker.stages.size();
    worker.current = worker.stages[worker.stage];
    if (worker.stage == 0) --worker.rounds_left;
  }
  worker.phase = worker.rounds_left > 0 ? Phase::kWaiting : Phase::kDone;
  if (worker.phase == Phase::kDone && --call.workers_left == 0) events_.ended(worker.call);
  try_to_start(worker);
}

// Only a protocol whose flags travel in the data lets the receiver start before the tail is in.
void Replay::deliver_head(Connection& connection) {
  if (!connection.streams) return;
  Clock::after(connection.sweep + connection.latency, [this, &connection] {
    ++connection.heads;
    try_to_start(*connection.receiver);
  });
}

void Replay::deliver_tail(Connection& connection) {
  Clock::after(connection.latency, [this, &connection] {
    ++connection.tails;
    if (connection.streams) return try_to_finish(*connection.receiver);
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
