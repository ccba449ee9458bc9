#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "models/transport/path.h"

namespace gradwire {

// A collective, as every engine sees it, is a Wiring and a Chunking.
//
// Workers (thread blocks, or reducing switches) are joined by one-way connections. In each round a worker goes
// through its primitives (NCCL's send, recvReduceSend, recv and the like) in order. A primitive handles `repeats`
// chunks, slice by slice: it waits for a slice from each of its inputs and for room on each of its outputs, and moves
// it.
//
// A ring's worker has three primitives: send, pass on (perhaps no times), receive. Real channels drift apart, so that
// one's closing receive overlaps another's opening send. Simulated ones stay in step, and get the same overlap from
// passing a chunk on once more where two rounds meet.

using ConnectionId = uint32_t;

struct Chunking {
  int64_t rounds = 1;
  int64_t slices = 1;  // Of a chunk.
  Bytes slice;
  double block_work = 1;  // For each step of a ring: where two rounds meet, a block does the work of two.

  // Of one chunk in every round.
  double bytes() const { return static_cast<double>(rounds) * static_cast<double>(slices) * slice.real(); }
};

// A range in one of a Wiring's arrays, which are flat because a large job builds millions of connections.
struct Extent {
  uint32_t first = 0;
  uint32_t count = 0;
};

// Thousands of connections have only a few timings among them.
struct SharedTiming : PathTiming {
  uint64_t hash = 0;  // Its signature.
};

struct Wiring {
  // A leg of a Path, with its uses in the flat array.
  struct Leg {
    Extent uses;
    Rate cap{kUnlimited};
  };
  struct Connection {
    Leg store;
    Leg wire;
    Leg load;
    const SharedTiming* timing = nullptr;
    int window = 1;  // Slices that each end can buffer.
    uint32_t sender = 0;
    uint32_t receiver = 0;
    double scale = 1;   // Its slices are this many times the chunking's.
    double chunks = 0;  // That it carries in a round.

    int window_for(const Chunking& chunking) const {
      return timing->messages.window_at(chunking.slice.real() * scale, window);
    }
  };
  struct Primitive {
    Extent inputs;
    Extent outputs;
    int repeats = 1;
    double scale = 1;
  };
  // What slices take that follow each other, where that is more than one takes alone.
  struct Pace {
    Rate rate{kUnlimited};
    Duration overhead;

    Duration period(double bytes) const { return overhead + seconds(bytes / rate.count()); }
  };
  struct Worker {
    Rate rate{kUnlimited};
    Duration overhead;  // For each slice.
    Pace pace;          // It starts to move one slice no sooner than a period after the last.
    Extent primitives;
  };

  std::span<const Use> uses_of(const Leg& leg) const { return std::span(uses).subspan(leg.uses.first, leg.uses.count); }
  std::span<const ConnectionId> at(Extent extent) const { return std::span(ends).subspan(extent.first, extent.count); }
  std::span<const Primitive> primitives_of(const Worker& worker) const {
    return std::span(primitives).subspan(worker.primitives.first, worker.primitives.count);
  }

  // Seconds that the sender works on a slice before a receiver that streams, without a wire, can start on it.
  double sweep_seconds(const Connection& connection, const Chunking& chunking) const {
    const double bytes = std::min(chunking.slice.real() * connection.scale, connection.timing->granule);
    return bytes / workers[connection.sender].rate.count();
  }

  // How many chunks a primitive handles in one pass through a worker's primitives. A ring makes one pass in all.
  int64_t chunks_in(const Primitive& primitive, int64_t rounds) const {
    const bool passes_on = is_ring && primitive.inputs.count > 0 && primitive.outputs.count > 0;
    return passes_on ? (primitive.repeats + 1) * rounds - 1 : primitive.repeats;
  }

  Leg add_leg(std::span<const Use> leg_uses, Rate cap);
  void add_worker(Rate rate, Duration overhead, Pace pace);
  // To the worker added last.
  void add_primitive(std::span<const ConnectionId> inputs, std::span<const ConnectionId> outputs, int repeats = 1,
                     double scale = 1);

  // By link: the bytes that it carries for each byte of Chunking::bytes().
  std::vector<double> loads() const;
  // Equal for wirings that differ only in which links of the cluster they use, and so take the same time.
  uint64_t signature() const;

  std::vector<Worker> workers;
  std::vector<Connection> connections;
  std::vector<Primitive> primitives;
  std::vector<ConnectionId> ends;
  std::shared_ptr<const std::deque<SharedTiming>> timings;
  std::vector<Use> uses;            // Their resources index the next two.
  std::vector<double> capacities;   // Bytes per second.
  std::vector<ResourceId> links;    // Of the cluster. Empty once folded.
  std::vector<Crossing> crossings;  // Of the connections that have wires, in order. Empty once folded.
  int depth = 1;                    // The most connections that data crosses one after another.
  double efficiency = 1;            // The share of what it takes of a link in which bytes move.
  bool is_ring = false;             // Otherwise no data comes back to a worker that has handled it.
};

class Cluster;

// Adds paths of a cluster to a wiring, giving their links local numbers.
class WiringBuilder {
 public:
  // `local_numbers` is working space, which may hold anything. It is borrowed, since a large cluster has far more links
  // than a small group uses.
  WiringBuilder(const Cluster& cluster, std::vector<ResourceId>& local_numbers);

  // Room for this many connections and their workers.
  void reserve(size_t connections);
  ConnectionId connect(const Path& path, const PathTiming& timing, int window);
  const SharedTiming* shared(const PathTiming& timing);
  // Another connection on the same path.
  ConnectionId duplicate(ConnectionId connection);

  Wiring wiring;

 private:
  Wiring::Leg add(const Leg& of_path);

  const Cluster& cluster_;
  std::vector<ResourceId>& local_numbers_;  // By link of the cluster.
  std::shared_ptr<std::deque<SharedTiming>> timings_ = std::make_shared<std::deque<SharedTiming>>();
};

}  // namespace gradwire
