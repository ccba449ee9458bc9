#include "models/engine/player.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "sim/error.h"

namespace gradwire {

Player::Player(Simulation& simulation, const Wiring& wiring, std::span<const ResourceId> resources, int traffic_class,
               Setbacks* setbacks)
    : simulation_(simulation),
      wiring_(wiring),
      traffic_class_(traffic_class),
      primitive_transfers_(wiring.primitives.size()),
      wire_transfers_(wiring.connections.size()),
      workers_(wiring.workers.size()),
      setbacks_(setbacks),
      lossy_wires_(setbacks != nullptr ? wiring.connections.size() : 0) {
  precondition(resources.size() == wiring.capacities.size(), "a player has a resource for each link of its wiring");
  const auto include = [&](Transfer& transfer, const Wiring::Leg& leg, double share = 1) {
    for (const Use& use : wiring.uses_of(leg))
      transfer.uses.push_back({resources[use.resource], share * use.coefficient});
    transfer.cap = std::min(transfer.cap, leg.cap.count() / share);
  };
  for (const Wiring::Worker& worker : wiring.workers) {
    for (uint32_t primitive = worker.primitives.first; primitive < worker.primitives.first + worker.primitives.count;
         ++primitive) {
      Transfer& transfer = primitive_transfers_[primitive];
      for (const ConnectionId id : wiring.at(wiring.primitives[primitive].inputs))
        include(transfer, wiring.connections[id].load,
                wiring.connections[id].scale / wiring.primitives[primitive].scale);
      for (const ConnectionId id : wiring.at(wiring.primitives[primitive].outputs)) {
        const Wiring::Connection& connection = wiring.connections[id];
        include(transfer, connection.store);
        transfer.streams |= connection.timing->streams && !connection.timing->has_wire;
      }
      merge_repeats(transfer.uses);
    }
  }
  for (ConnectionId id = 0; id < wiring.connections.size(); ++id) {
    const Wiring::Connection& connection = wiring.connections[id];
    include(wire_transfers_[id], connection.wire);
    merge_repeats(wire_transfers_[id].uses);
    connections_.emplace_back();
  }
}

void Player::play(const Chunking& chunking, Wakeup done) {
  precondition(workers_left_ == 0, "a player plays one call at a time");
  precondition(chunking.rounds > 0 && chunking.slices > 0, "a played call has a round and a slice");
  chunking_ = chunking;
  done_ = done;
  workers_left_ = workers_.size();
  if (workers_.empty()) simulation_.after({}, done);
  for (ConnectionId id = 0; id < connections_.size(); ++id) {
    const Wiring::Connection& connection = wiring_.connections[id];
    // Some of the last call's credits may still be on their way.
    ConnectionState& state = connections_[id];
    const int widening = connection.window_for(chunking) - state.window;
    for (int* slots : {&state.window, &state.sender_slots, &state.receiver_slots}) *slots += widening;
    state.ample_slots = setbacks_ == nullptr ? slots_to_outlast_credit(id) : std::numeric_limits<int>::max();
    if (connection.timing->sockets.setup == nullptr) continue;
    const double payload = chunking.slice.real() * connection.scale;
    state.sockets = std::make_unique<SocketState>(
        SocketState{.stream = SocketStream(connection.timing->sockets, payload),
                    .kernel_room = connection.timing->sockets.setup->kernel_room(payload)});
  }
  for (uint32_t worker = 0; worker < workers_.size(); ++worker) {
    const uint32_t first = wiring_.workers[worker].primitives.first;
    workers_[worker] = {Phase::kWaiting, first, wiring_.is_ring ? 1 : chunking.rounds,
                        chunking.slices * wiring_.primitives[first].repeats};
    try_to_start(worker);
  }
}

int Player::slots_to_outlast_credit(ConnectionId id) const {
  const Wiring::Connection& connection = wiring_.connections[id];
  const Wiring::Worker& sender = wiring_.workers[connection.sender];
  const double bytes = chunking_.slice.real() * connection.scale;
  // The sender takes one slot for each slice, and no slice goes faster than this.
  const double least_seconds =
      connection.timing->has_wire
          ? std::max(bytes / wire_transfers_[id].cap, in_seconds(connection.timing->messages.gap_at(bytes)))
          : (in_seconds(sender.overhead) + bytes / sender.rate.count()) * chunking_.block_work;
  if (least_seconds == 0) return std::numeric_limits<int>::max();
  return 1 + static_cast<int>(std::min(1e9, in_seconds(connection.timing->credit_latency) / least_seconds));
}

void Player::wake(uint32_t tag) {
  const uint32_t id = tag / kSignals;
  switch (static_cast<Signal>(tag % kSignals)) {
    case Signal::kPrepared: return move(id);
    case Signal::kMoved: workers_[id].phase = Phase::kAwaitingTails; return try_to_finish(id);
    case Signal::kWireFree: return release_wire(id);
    case Signal::kHead: ++connections_[id].heads; return try_to_start(wiring_.connections[id].receiver);
    case Signal::kTail: return arrive(id);
    case Signal::kCredit: return free_slot(id);
    case Signal::kAccepted: ++connections_[id].sockets->accepted; return try_to_accept(id);
    case Signal::kSent: return suffer_setback(id);
    case Signal::kRecovery: return recover(id);
  }
}

double Player::cap_of(uint32_t worker) const {
  return std::min(primitive_transfers_[workers_[worker].primitive].cap,
                  wiring_.workers[worker].rate.count() / chunking_.block_work);
}

void Player::start(Transfer& transfer, double bytes, double cap, Wakeup done) {
  if (transfer.uses.empty()) return simulation_.after(seconds(bytes / cap), done);
  if (!transfer.activity)
    transfer.activity = simulation_.keep({.uses = transfer.uses, .traffic_class = traffic_class_});
  simulation_.start(bytes, *transfer.activity, cap, done);
}

void Player::try_to_start(uint32_t worker) {
  WorkerState& state = workers_[worker];
  if (state.phase != Phase::kWaiting) return;
  const Wiring::Primitive& primitive = wiring_.primitives[state.primitive];
  const auto inputs = wiring_.at(primitive.inputs);
  const auto outputs = wiring_.at(primitive.outputs);
  if (std::ranges::any_of(inputs, [&](ConnectionId id) { return connections_[id].heads == 0; })) return;
  if (std::ranges::any_of(outputs, [&](ConnectionId id) { return connections_[id].sender_slots <= 0; })) return;
  for (const ConnectionId id : inputs) --connections_[id].heads;
  for (const ConnectionId id : outputs) --connections_[id].sender_slots;
  state.phase = Phase::kMoving;

  const Wiring::Worker& block = wiring_.workers[worker];
  const Duration overhead = std::max(block.overhead * chunking_.block_work, state.next_move - simulation_.now());
  state.next_move = simulation_.now() + overhead + block.pace.period(chunking_.slice.real() * primitive.scale);
  const Transfer& transfer = primitive_transfers_[state.primitive];
  if (transfer.uses.empty() && !transfer.streams) {
    // Nothing can slow it and nobody sees it start, so one event will do.
    const Duration moving = seconds(chunking_.slice.real() * primitive.scale / cap_of(worker));
    simulation_.after(overhead + moving, signal(Signal::kMoved, worker));
  } else {
    simulation_.after(overhead, signal(Signal::kPrepared, worker));
  }
}

void Player::move(uint32_t worker) {
  const Wiring::Primitive& primitive = wiring_.primitives[workers_[worker].primitive];
  const double bytes = chunking_.slice.real() * primitive.scale;
  for (const ConnectionId id : wiring_.at(primitive.outputs)) {
    const Wiring::Connection& connection = wiring_.connections[id];
    if (!connection.timing->streams || connection.timing->has_wire) continue;
    const Duration sweep = seconds(wiring_.sweep_seconds(connection, chunking_));
    simulation_.after(connection.timing->latency + sweep, signal(Signal::kHead, id));
  }
  start(primitive_transfers_[workers_[worker].primitive], bytes, cap_of(worker), signal(Signal::kMoved, worker));
}

void Player::try_to_finish(uint32_t worker) {
  if (workers_[worker].phase != Phase::kAwaitingTails) return;
  const Wiring::Primitive& primitive = wiring_.primitives[workers_[worker].primitive];
  const auto inputs = wiring_.at(primitive.inputs);
  if (std::ranges::any_of(inputs, [&](ConnectionId id) { return connections_[id].tails == 0; })) return;
  for (const ConnectionId id : inputs) {
    --connections_[id].tails;
    return_credit(id);
  }
  for (const ConnectionId id : wiring_.at(primitive.outputs)) {
    const PathTiming& timing = *wiring_.connections[id].timing;
    if (timing.has_wire) {
      ++connections_[id].queued;
      if (connections_[id].sockets) hand_to_sockets(id);
      try_to_post(id);
    } else {
      simulation_.after(timing.latency, signal(Signal::kTail, id));
    }
  }
  advance(worker);
}

void Player::advance(uint32_t worker) {
  WorkerState& state = workers_[worker];
  state.phase = Phase::kWaiting;
  --state.slices_left;
  while (state.slices_left == 0) {
    const Extent primitives = wiring_.workers[worker].primitives;
    if (++state.primitive == primitives.first + primitives.count) {
      state.primitive = primitives.first;
      --state.rounds_left;
    }
    state.slices_left = chunking_.slices * wiring_.chunks_in(wiring_.primitives[state.primitive], chunking_.rounds);
  }
  if (state.rounds_left > 0) return try_to_start(worker);
  state.phase = Phase::kDone;
  if (--workers_left_ == 0) simulation_.after({}, done_);
}

void Player::hand_to_sockets(ConnectionId id) {
  SocketState& sockets = *connections_[id].sockets;
  const Duration now = simulation_.now();
  sockets.deliveries.push(sockets.stream.post(now));
  simulation_.after(std::max(sockets.stream.accepted(), now) - now, signal(Signal::kAccepted, id));
}

void Player::try_to_accept(ConnectionId id) {
  SocketState& sockets = *connections_[id].sockets;
  if (sockets.accepted == 0 || sockets.kernel_room == 0) return;
  --sockets.accepted;
  --sockets.kernel_room;
  ++connections_[id].sender_slots;
  try_to_start(wiring_.connections[id].sender);
}

void Player::try_to_post(ConnectionId id) {
  ConnectionState& state = connections_[id];
  if (state.queued == 0 || state.receiver_slots <= 0) return;
  if (setbacks_ != nullptr && lossy_wires_[id].recovery) follow_lost_message(id);
  if (state.wire_busy) return;
  state.wire_busy = true;
  --state.queued;
  --state.receiver_slots;
  transmit(id);
}

void Player::transmit(ConnectionId id) {
  const Wiring::Connection& connection = wiring_.connections[id];
  Transfer& transfer = wire_transfers_[id];
  const double bytes = std::max(1.0, chunking_.slice.real() * connection.scale);
  if (connection.timing->streams)
    simulation_.after(connection.timing->latency + connection.timing->messages.delay_at(bytes),
                      signal(Signal::kHead, id));
  Duration gap = connection.timing->messages.gap_at(bytes);
  if (const auto& sockets = connections_[id].sockets) {
    gap = std::max(gap, sockets->deliveries.front() - simulation_.now());
    sockets->deliveries.pop();
  }
  const double cap = gap > Duration() ? std::min(transfer.cap, bytes / in_seconds(gap)) : transfer.cap;
  if (setbacks_ == nullptr) return start(transfer, bytes, cap, signal(Signal::kWireFree, id));
  start(transfer, bytes_with_setback(id, bytes, cap), cap, signal(Signal::kSent, id));
}

double Player::bytes_with_setback(ConnectionId id, double bytes, double cap) {
  LossyWire& wire = lossy_wires_[id];
  if (wire.rate == 0) {
    wire.rate = cap;
    for (const Use& use : wiring_.uses_of(wiring_.connections[id].wire))
      wire.rate = std::min(wire.rate, wiring_.capacities[use.resource] / use.coefficient);
  }
  wire.setback = setbacks_->draw(id);
  wire.began = simulation_.now();
  return wire.bytes = bytes + wire.rate * in_seconds(wire.setback.resending);
}

void Player::suffer_setback(ConnectionId id) {
  LossyWire& wire = lossy_wires_[id];
  const Duration now = simulation_.now();
  if (now > wire.began) wire.rate = wire.bytes / in_seconds(now - wire.began);
  if (wire.setback.timeout == Duration()) return release_wire(id);
  wire.noticed_from = now + wire.setback.unnoticed;
  wire.sends_until = now;
  wire.followers = 0;
  recover_at(id, now + wire.setback.timeout);
  follow_lost_message(id);
}

// Later messages go out all the same, though they are of no use yet.
void Player::follow_lost_message(ConnectionId id) {
  LossyWire& wire = lossy_wires_[id];
  const Duration now = simulation_.now();
  for (; wire.followers < std::min(connections_[id].queued, connections_[id].receiver_slots); ++wire.followers) {
    wire.sends_until = std::max(now, wire.sends_until) + seconds(wire.bytes / wire.rate);
    const Duration noticed = std::max(now, wire.noticed_from);
    if (wire.sends_until >= noticed && noticed < wire.recovery) recover_at(id, noticed);
  }
}

void Player::recover_at(ConnectionId id, Duration time) {
  lossy_wires_[id].recovery = time;
  simulation_.after(time - simulation_.now(), signal(Signal::kRecovery, id));
}

void Player::recover(ConnectionId id) {
  if (lossy_wires_[id].recovery != simulation_.now()) return;
  lossy_wires_[id].recovery.reset();
  release_wire(id);
}

void Player::release_wire(ConnectionId id) {
  const Wiring::Connection& connection = wiring_.connections[id];
  connections_[id].wire_busy = false;
  const Duration delay = connection.timing->messages.delay_at(chunking_.slice.real() * connection.scale);
  simulation_.after(connection.timing->latency + delay, signal(Signal::kTail, id));
  if (const auto& sockets = connections_[id].sockets) {
    ++sockets->kernel_room;
    try_to_accept(id);
  }
  try_to_post(id);
}

void Player::arrive(ConnectionId id) {
  const Wiring::Connection& connection = wiring_.connections[id];
  ConnectionState& state = connections_[id];
  ++state.tails;
  if (connection.timing->streams) {
    try_to_finish(connection.receiver);
  } else {
    ++state.heads;
    try_to_start(connection.receiver);
  }
  if (!connection.timing->has_wire || state.sockets) return;
  ++state.sender_slots;
  try_to_start(connection.sender);
}

void Player::return_credit(ConnectionId id) {
  const PathTiming& timing = *wiring_.connections[id].timing;
  ConnectionState& state = connections_[id];
  int& slots = timing.has_wire ? state.receiver_slots : state.sender_slots;
  // If it cannot be needed before it arrives, it needs no event.
  if (slots >= state.ample_slots) {
    ++slots;
  } else {
    simulation_.after(timing.credit_latency, signal(Signal::kCredit, id));
  }
}

void Player::free_slot(ConnectionId id) {
  if (wiring_.connections[id].timing->has_wire) {
    ++connections_[id].receiver_slots;
    try_to_post(id);
  } else {
    ++connections_[id].sender_slots;
    try_to_start(wiring_.connections[id].sender);
  }
}

void require_playable(const Wiring& wiring, const Chunking& chunking, Op op) {
  // Some tens of minutes.
  constexpr double kMostPlayedSlices = 4e9;
  double chunks = 0;
  for (const Wiring::Primitive& primitive : wiring.primitives) chunks += primitive.repeats;
  const double slices = chunks * static_cast<double>(chunking.rounds) * static_cast<double>(chunking.slices);
  if (slices <= kMostPlayedSlices) return;
  throw InputError(
      "engine", fmt::format("playing all {:.2g} slices of this {} would take hours; use \"flow\" with its shortcuts, "
                            "or a smaller size",
                            slices, name_of(op)));
}

Duration play_alone(const Wiring& wiring, const Chunking& chunking, Setbacks* setbacks) {
  struct Stopwatch : Process {
    Simulation simulation;
    std::optional<Duration> time;
    void wake(uint32_t /*tag*/) override { time = simulation.now(); }
  } stopwatch;
  std::vector<ResourceId> resources;
  resources.reserve(wiring.capacities.size());
  for (const double capacity : wiring.capacities) resources.push_back(stopwatch.simulation.add_resource(capacity));
  Player player(stopwatch.simulation, wiring, resources, 0, setbacks);
  player.play(chunking, {&stopwatch});
  stopwatch.simulation.run();
  if (!stopwatch.time) throw SimulationError("deadlock: a collective's thread blocks wait for each other's buffers");
  return *stopwatch.time;
}

}  // namespace gradwire
