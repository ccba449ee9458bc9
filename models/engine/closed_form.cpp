#include "models/engine/closed_form.h"

#include <algorithm>
#include <map>

#include "sim/error.h"

// A call sends S = rounds * slices slices of each chunk through a chain of up to D = depth connections. Take every
// connection at its steady share of its links, and define:
//
//   p  the pace: the time for one slice of every chunk of a round, at the slowest worker, wire or window
//   F  the fill: the time for a lone slice to cross the whole chain
//   L  the latency: the same for a slice of no bytes
//   r  the time for the last receiver to read a slice
//
// Each line below is an argument that the call can end no sooner, and the estimate is the later of the two.
//
// A ring. All workers start at once, and every one handles every chunk.
//   Throughput:  the slowest is busy for S p; its last slice then makes one hop, and is read.    S p + F / D + r
//   Dependency:  a round starts only when the one before has come full circle.                   rounds F + r
//
// A pipeline (a tree, a chain, a send). Rounds follow each other without waiting.
//   Fill first:  the first slice crosses and is read, and the others follow at the pace.         F + r + (S - 1) p
//   Throughput:  the slowest is busy for S p, and no slice crosses in less than the latency.     S p + L
//
// For example, a broadcast of S = 100 slices along D = 3 hops, each of which takes p = 10 us to send a slice and 2 us
// more to deliver it, has F = 36 us and L = 6 us. With r = 0 it takes max(36 + 990, 1000 + 6) = 1,026 us.
//
// A pipeline's F is not at the steady shares, since most of its connections are still idle while it fills. Its first
// slices share links only with those that have come as far.
//
// Large rings come within 0.2% of playing every slice, and trees within 5% from a few dozen slices on. A tree of only a
// few slices on full links comes out up to 20% too slow, as p counts the ways up and down, which then hardly overlap.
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
    const auto wires =
        std::ranges::count_if(wiring.connections, [](const auto& each) { return each.timing->has_wire; });
    if (wiring.is_ring && wires > 0) most_in_flight_ = chunking.slices * std::ssize(wiring.workers) / wires;
  }

  std::pair<double, double> of(const Wiring::Connection& connection) {
    const SocketFlows& flows = connection.timing->sockets;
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

Hop hop_of(const Wiring& wiring, const Chunking& chunking, const Wiring::Connection& connection,
           const std::vector<double>& loads, SocketTimes& socket_times) {
  const auto time_of = [&](const Wiring::Leg& leg, Rate block_rate) {
    double per_byte = connection.scale / std::min(leg.cap, block_rate).count();
    for (const Use& use : wiring.uses_of(leg)) {
      per_byte = std::max(per_byte, loads[use.resource] / wiring.capacities[use.resource] / connection.chunks);
    }
    return per_byte * chunking.slice.real();
  };
  const Wiring::Worker& sender = wiring.workers[connection.sender];
  const PathTiming& timing = *connection.timing;
  const double bytes = chunking.slice.real() * connection.scale;
  const double gap = in_seconds(timing.messages.gap_at(bytes));
  const auto [steady, alone] = socket_times.of(connection);
  Hop hop{.store = time_of(connection.store, sender.rate),
          .wire = std::max({time_of(connection.wire, Rate(kUnlimited)), gap, steady}),
          .load = time_of(connection.load, wiring.workers[connection.receiver].rate),
          .latency = in_seconds(sender.overhead + timing.latency + timing.messages.delay_at(bytes)),
          .sockets = steady};
  const double first_bytes = timing.has_wire ? hop.store : wiring.sweep_seconds(connection, chunking);
  hop.delay = hop.latency + (timing.streams ? first_bytes : hop.store + std::max(hop.wire, alone));
  return hop;
}

std::vector<Hop> hops_of(const Wiring& wiring, const Chunking& chunking) {
  const std::vector<double> loads = wiring.loads();
  std::vector<Hop> hops;
  hops.reserve(wiring.connections.size());
  SocketTimes socket_times(wiring, chunking);
  for (const Wiring::Connection& connection : wiring.connections)
    hops.push_back(hop_of(wiring, chunking, connection, loads, socket_times));
  return hops;
}

// A pipeline's connections, each after all that lead to its sender.
class Pipeline {
 public:
  explicit Pipeline(const Wiring& wiring) : workers_(wiring.workers.size()) {
    std::vector<int> inputs_left(workers_);
    for (const Wiring::Connection& connection : wiring.connections) ++inputs_left[connection.receiver];
    arcs_.reserve(wiring.connections.size());
    const auto add_outputs = [&](uint32_t worker) {
      for (const Wiring::Primitive& primitive : wiring.primitives_of(wiring.workers[worker])) {
        for (const ConnectionId id : wiring.at(primitive.outputs))
          arcs_.push_back({id, worker, wiring.connections[id].receiver});
      }
    };
    for (uint32_t worker = 0; worker < workers_; ++worker) {
      if (inputs_left[worker] == 0) add_outputs(worker);
    }
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
    for (size_t next = 0; next < arcs_.size(); ++next) {
      if (--inputs_left[arcs_[next].receiver] == 0) add_outputs(arcs_[next].receiver);
    }
  }

  // When the last worker is reached. `cross` gives that time for a connection's receiver from its sender's.
  template <class Cross>
  double last_reached(Cross cross) const {
    std::vector<double> reached(workers_);
    double last = 0;
    for (const auto [id, sender, receiver] : arcs_)
      last = std::max(last, reached[receiver] = std::max(reached[receiver], cross(reached[sender], id)));
    return last;
  }

 private:
  struct Arc {
    ConnectionId id;
    uint32_t sender;
    uint32_t receiver;
  };

  size_t workers_;
  std::vector<Arc> arcs_;
};

// F of a pipeline whose first slices meet only each other: those that have crossed as many connections.
double fill_of_first_slices(const Wiring& wiring, const Pipeline& pipeline, const Chunking& chunking) {
  std::vector<std::vector<ConnectionId>> by_level;
  pipeline.last_reached([&](double level, ConnectionId id) {
    by_level.resize(std::max(by_level.size(), static_cast<size_t>(level) + 1));
    by_level[static_cast<size_t>(level)].push_back(id);
    return level + 1;
  });
  std::vector<double> loads(wiring.capacities.size());
  std::vector<double> delays(wiring.connections.size());
  const auto add_loads = [&](const std::vector<ConnectionId>& level, double sign) {
    for (const ConnectionId id : level) {
      const Wiring::Connection& connection = wiring.connections[id];
      for (const Wiring::Leg* leg : {&connection.store, &connection.wire, &connection.load}) {
        for (const Use& use : wiring.uses_of(*leg))
          loads[use.resource] += sign * use.coefficient * connection.scale * connection.chunks;
      }
    }
  };
  SocketTimes socket_times(wiring, chunking);
  for (const std::vector<ConnectionId>& level : by_level) {
    add_loads(level, 1);
    for (const ConnectionId id : level)
      delays[id] = hop_of(wiring, chunking, wiring.connections[id], loads, socket_times).delay;
    add_loads(level, -1);
  }
  return pipeline.last_reached([&](double time, ConnectionId id) { return time + delays[id]; });
}

// Of one round, where crossing a connection costs `cost`.
double way_round(const Wiring& ring, const std::vector<Hop>& hops, double Hop::*cost) {
  double sum = 0;
  for (const Hop& hop : hops) sum += hop.*cost;
  return ring.depth * sum / static_cast<double>(hops.size());
}

// Seconds for so many slices to follow the first through a pipeline. Fast Socket keeps to its slowest flow's pace until
// that flow's send buffer is full, so each connection that is fed faster falls behind by up to one buffer.
double time_with_backlogs(const Wiring& wiring, const Pipeline& pipeline, const Chunking& chunking,
                          const std::vector<Hop>& hops, double slices) {
  return pipeline.last_reached([&](double fed, ConnectionId id) {
    const Wiring::Connection& connection = wiring.connections[id];
    const SocketFlows& flows = connection.timing->sockets;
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

// Seconds for one slice of every chunk of a round, at the slowest of each kind.
struct Paces {
  double overall = 0;      // p, with links shared.
  double blocks = 0;       // Of thread blocks, were no link in their way.
  double connections = 0;  // Of wires, likewise.
  double windows = 0;
};

// A worker handles its chunks one after another, each as slowly as its slowest input or output.
void add_worker_paces(const Wiring& wiring, const Chunking& chunking, const std::vector<Hop>& hops, Paces& paces) {
  for (const Wiring::Worker& worker : wiring.workers) {
    double busy = 0;
    double own = 0;
    const double overhead = in_seconds(worker.overhead) * chunking.block_work;
    for (const Wiring::Primitive& primitive : wiring.primitives_of(worker)) {
      const double unhindered = chunking.slice.real() * primitive.scale * chunking.block_work / worker.rate.count();
      double moving = unhindered;
      for (const ConnectionId id : wiring.at(primitive.inputs)) moving = std::max(moving, hops[id].load);
      for (const ConnectionId id : wiring.at(primitive.outputs)) moving = std::max(moving, hops[id].store);
      // What one more round adds.
      const auto chunks = static_cast<double>(
          wiring.is_ring ? wiring.chunks_in(primitive, 2) - wiring.chunks_in(primitive, 1) : primitive.repeats);
      const double period = in_seconds(worker.pace.period(chunking.slice.real() * primitive.scale));
      busy += chunks * std::max(period, overhead + moving);
      own += chunks * std::max(period, overhead + unhindered);
    }
    paces.overall = std::max(paces.overall, busy);
    paces.blocks = std::max(paces.blocks, own);
  }
}

// A wire carries one slice at a time. A window of w slots passes w slices in the round trip of one slot: from when the
// slot is taken until its credit is back.
void add_connection_paces(const Wiring& wiring, const Chunking& chunking, const std::vector<Hop>& hops, Paces& paces) {
  for (ConnectionId id = 0; id < hops.size(); ++id) {
    const Wiring::Connection& connection = wiring.connections[id];
    const Hop& hop = hops[id];
    const double held = connection.timing->has_wire ? hop.latency + hop.wire : hop.delay;
    const double round_trip = held + hop.load + in_seconds(connection.timing->credit_latency);
    paces.overall = std::max(paces.overall, connection.chunks * hop.wire);
    const double bytes = chunking.slice.real() * connection.scale;
    const double unhindered = std::max(
        {bytes / connection.wire.cap.count(), in_seconds(connection.timing->messages.gap_at(bytes)), hop.sockets});
    paces.connections = std::max(paces.connections, connection.chunks * unhindered);
    paces.windows = std::max(paces.windows, connection.chunks * round_trip / connection.window_for(chunking));
  }
  paces.overall = std::max(paces.overall, paces.windows);
}

}  // namespace

ClosedForm closed_form(const Wiring& wiring, const Chunking& chunking) {
  if (wiring.workers.empty()) return {};
  precondition(!wiring.connections.empty() && wiring.depth > 0, "a wiring's workers are connected");
  const std::vector<Hop> hops = hops_of(wiring, chunking);
  const auto rounds = static_cast<double>(chunking.rounds);
  const double slices = rounds * static_cast<double>(chunking.slices);
  Paces paces;
  add_worker_paces(wiring, chunking, hops, paces);
  add_connection_paces(wiring, chunking, hops, paces);

  const double busy = slices * paces.overall;
  const double last_read = std::ranges::max(hops, {}, &Hop::load).load;
  double latency = 0;
  double time = 0;
  if (wiring.is_ring) {
    latency = way_round(wiring, hops, &Hop::latency);
    const double fill = way_round(wiring, hops, &Hop::delay);
    const double by_throughput = busy + fill / wiring.depth + last_read;
    const double by_dependency = rounds * fill + last_read;
    time = std::max(by_throughput, by_dependency);
  } else {
    const Pipeline pipeline(wiring);
    latency = pipeline.last_reached([&](double sent, ConnectionId id) { return sent + hops[id].latency; });
    // Fast Socket's backlogs can hold the later slices to less than the pace.
    const double following =
        std::max((slices - 1) * paces.overall, time_with_backlogs(wiring, pipeline, chunking, hops, slices - 1));
    const double by_fill = fill_of_first_slices(wiring, pipeline, chunking) + last_read + following;
    const double by_throughput = busy + latency;
    time = std::max(by_fill, by_throughput);
  }
  return {.time = seconds(time),
          .latency = seconds(latency),
          .blocks_bound = seconds(slices * paces.blocks),
          .connection_bound = seconds(slices * paces.connections),
          .window_bound = seconds(slices * paces.windows)};
}

}  // namespace gradwire
