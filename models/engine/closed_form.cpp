#include "models/engine/closed_form.h"

#include <algorithm>
#include <map>

namespace gradwire {
namespace {

// Seconds that one slice spends on a connection, at the connection's steady share of its links.
struct Hop {
  double store;
  double wire;
  double load;
  double latency;  // Of a slice of no bytes, the sender's overhead included.
  double delay;    // From the sender's start on a slice until the receiver can start on it.
  double sockets;  // What its TCP flows and their threads allow.
};

// Seconds that a connection's sockets take for a slice: in a steady stream, and alone.
class SocketTimes {
 public:
  SocketTimes(const Wiring& wiring, const Chunking& chunking) : chunking_(chunking) {
    // A ring holds one chunk for each worker, and they queue at its wires.
    const auto wires = std::ranges::count_if(wiring.connections, [](const auto& each) { return each.timing.has_wire; });
    if (wiring.is_ring && wires > 0) most_in_flight_ = chunking.slices * std::ssize(wiring.workers) / wires;
  }

  std::pair<double, double> of(const Wiring::Connection& connection) {
    const SocketFlows& flows = connection.timing.sockets;
    if (flows.setup == nullptr) return {};
    const auto [entry, is_new] = known_.try_emplace({flows.signature, connection.scale});
    if (is_new) {
      SocketStream stream(flows, chunking_.slice.real() * connection.scale);
      const double messages = connection.chunks * static_cast<double>(chunking_.rounds * chunking_.slices);
      entry->second.first = stream.period(
          {.window = connection.window, .in_flight = most_in_flight_, .messages = static_cast<int64_t>(messages)});
      entry->second.second = in_seconds(stream.post({}));
    }
    return entry->second;
  }

 private:
  const Chunking& chunking_;
  int64_t most_in_flight_ = std::numeric_limits<int>::max();
  std::map<std::pair<uint64_t, double>, std::pair<double, double>> known_;
};

std::vector<Hop> hops_of(const Wiring& wiring, const Chunking& chunking) {
  const std::vector<double> loads = wiring.loads();
  std::vector<Hop> hops;
  hops.reserve(wiring.connections.size());
  SocketTimes socket_times(wiring, chunking);
  for (const Wiring::Connection& connection : wiring.connections) {
    const auto time_of = [&](const Wiring::Part& part, Rate block_rate) {
      double per_byte = connection.scale / std::min(part.cap, block_rate).count();
      for (const Use& use : wiring.uses_of(part)) {
        per_byte = std::max(per_byte, loads[use.resource] / wiring.capacities[use.resource] / connection.chunks);
      }
      return per_byte * chunking.slice.real();
    };
    const Wiring::Worker& sender = wiring.workers[connection.sender];
    const PathTiming& timing = connection.timing;
    const double bytes = chunking.slice.real() * connection.scale;
    const double gap = in_seconds(timing.messages.gap_at(bytes));
    const auto [steady, alone] = socket_times.of(connection);
    Hop hop{.store = time_of(connection.store, sender.rate),
            .wire = std::max({time_of(connection.wire, Rate(kUnlimited)), gap, steady}),
            .load = time_of(connection.load, wiring.workers[connection.receiver].rate),
            .latency = in_seconds(sender.overhead + timing.latency + timing.messages.delay_at(bytes)),
            .sockets = steady};
    const double first_bytes = timing.has_wire ? hop.store : std::min(bytes, timing.granule) / sender.rate.count();
    hop.delay = hop.latency + (timing.streams ? first_bytes : hop.store + std::max(hop.wire, alone));
    hops.push_back(hop);
  }
  return hops;
}

// When the last worker of a pipeline is reached. `cross` gives that time for a connection's receiver from its sender's.
template <class Cross>
double last_reached(const Wiring& wiring, Cross cross) {
  std::vector<double> reached(wiring.workers.size());
  std::vector<int> inputs_left(wiring.workers.size());
  for (const Wiring::Connection& connection : wiring.connections) ++inputs_left[connection.receiver];
  std::vector<uint32_t> ready;
  for (uint32_t worker = 0; worker < reached.size(); ++worker) {
    if (inputs_left[worker] == 0) ready.push_back(worker);
  }
  for (size_t next = 0; next < ready.size(); ++next) {
    const uint32_t worker = ready[next];
    for (const Wiring::Stage& stage : wiring.stages_of(wiring.workers[worker])) {
      for (const ConnectionId id : wiring.at(stage.outputs)) {
        const uint32_t receiver = wiring.connections[id].receiver;
        reached[receiver] = std::max(reached[receiver], cross(reached[worker], id));
        if (--inputs_left[receiver] == 0) ready.push_back(receiver);
      }
    }
  }
  return std::ranges::max(reached);
}

// The slowest way through one round, where crossing a connection costs `cost`.
double longest_chain(const Wiring& wiring, const std::vector<Hop>& hops, double Hop::*cost) {
  if (!wiring.is_ring) return last_reached(wiring, [&](double time, ConnectionId id) { return time + hops[id].*cost; });
  double sum = 0;
  for (const Hop& hop : hops) sum += hop.*cost;
  return wiring.depth * sum / static_cast<double>(hops.size());
}

// Seconds for so many slices to follow the first through a pipeline. Fast Socket keeps to its slowest flow's pace until
// that flow's send buffer is full, so each connection that is fed faster falls behind by up to one buffer.
double time_with_backlogs(const Wiring& wiring, const Chunking& chunking, const std::vector<Hop>& hops, double slices) {
  return last_reached(wiring, [&](double fed, ConnectionId id) {
    const Wiring::Connection& connection = wiring.connections[id];
    const SocketFlows& flows = connection.timing.sockets;
    const double payload = chunking.slice.real() * connection.scale;
    const double messages = slices * connection.chunks;
    const double unhindered = std::max(fed, messages * hops[id].wire);
    if (flows.setup == nullptr) return unhindered;
    const SocketSetup& setup = *flows.setup;
    const auto blind = static_cast<double>(setup.dealt_blindly(payload, flows.draw));
    if (blind == 0) return unhindered;
    Rate slowest(kUnlimited);
    for (int socket = 0; socket < setup.sockets(); ++socket)
      slowest = std::min(slowest, setup.rate_of(socket, flows.draw));
    const double striped = payload * setup.bytes_per_payload / setup.sockets() / slowest.count();
    return std::max(unhindered, std::min(fed + blind * striped, messages * striped));
  });
}

}  // namespace

ClosedForm closed_form(const Wiring& wiring, const Chunking& chunking) {
  if (wiring.workers.empty()) return {};
  const std::vector<Hop> hops = hops_of(wiring, chunking);
  const auto rounds = static_cast<double>(chunking.rounds);
  const double slices = rounds * static_cast<double>(chunking.slices);

  // Seconds for one slice of every chunk of a round, at the busiest worker, wire and window.
  double pace = 0;
  double blocks = 0;
  double connections = 0;
  double windows = 0;
  for (const Wiring::Worker& worker : wiring.workers) {
    double busy = 0;
    double own = 0;
    const double overhead = in_seconds(worker.overhead) * chunking.block_work;
    for (const Wiring::Stage& stage : wiring.stages_of(worker)) {
      const double unhindered = chunking.slice.real() * stage.scale * chunking.block_work / worker.rate.count();
      double moving = unhindered;
      for (const ConnectionId id : wiring.at(stage.inputs)) moving = std::max(moving, hops[id].load);
      for (const ConnectionId id : wiring.at(stage.outputs)) moving = std::max(moving, hops[id].store);
      // What one more round adds.
      const auto chunks =
          static_cast<double>(wiring.is_ring ? wiring.chunks_in(stage, 2) - wiring.chunks_in(stage, 1) : stage.repeats);
      busy += chunks * (overhead + moving);
      own += chunks * (overhead + unhindered);
    }
    pace = std::max(pace, busy);
    blocks = std::max(blocks, own);
  }
  for (ConnectionId id = 0; id < hops.size(); ++id) {
    const Wiring::Connection& connection = wiring.connections[id];
    const Hop& hop = hops[id];
    const double held = connection.timing.has_wire ? hop.latency + hop.wire : hop.delay;
    const double round_trip = held + hop.load + in_seconds(connection.timing.credit_latency);
    pace = std::max(pace, connection.chunks * hop.wire);
    const double bytes = chunking.slice.real() * connection.scale;
    const double unhindered = std::max(
        {bytes / connection.wire.cap.count(), in_seconds(connection.timing.messages.gap_at(bytes)), hop.sockets});
    connections = std::max(connections, connection.chunks * unhindered);
    windows = std::max(windows, connection.chunks * round_trip / connection.window);
  }
  pace = std::max(pace, windows);

  const double fill = longest_chain(wiring, hops, &Hop::delay);
  const double last_slice = std::ranges::max(hops, {}, &Hop::load).load;
  const double latency = longest_chain(wiring, hops, &Hop::latency);
  const auto following = [&] {
    return std::max((slices - 1) * pace, time_with_backlogs(wiring, chunking, hops, slices - 1));
  };
  // A ring starts a round only when the last has come full circle; elsewhere the rounds follow in a pipeline.
  const double time = wiring.is_ring
                          ? std::max(slices * pace + fill / wiring.depth + last_slice, rounds * fill + last_slice)
                          : std::max(fill + last_slice + following(), slices * pace + latency);
  return {.time = seconds(time),
          .latency = seconds(latency),
          .blocks_bound = seconds(slices * blocks),
          .connection_bound = seconds(slices * connections),
          .window_bound = seconds(slices * windows)};
}

}  // namespace gradwire
