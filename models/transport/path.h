#pragma once

#include <algorithm>

#include "models/transport/reordering.h"
#include "models/transport/socket_stream.h"
#include "sim/hash.h"
#include "sim/resource.h"
#include "sim/units.h"

namespace gradwire {

// One part of a path: its load on each link for a byte of payload, and the most that it can carry alone.
struct Leg {
  Uses uses;
  Rate cap{kUnlimited};
};

// What a message costs besides its bytes on a network whose NICs take messages from a queue.
struct MessageCosts {
  // The least time that one takes, because a proxy thread posts and completes those of all its connections.
  Duration gap;
  // Up to this many bytes it is sent unasked. The receiver has room for some such, from which its host copies them.
  double eager_limit = kUnlimited;
  int eager_slots = 0;
  Rate eager_rate{kUnlimited};
  // A larger one is fetched, once the receiver has agreed to. Fetches overlap as far as a connection's window allows.
  Duration rendezvous_gap;
  Duration rendezvous_latency;
  Rate fetch_rate{kUnlimited};
  Reordering reordering;

  bool is_eager(double bytes) const { return bytes <= eager_limit; }
  int window_at(double bytes, int usual) const { return is_eager(bytes) ? std::max(usual, eager_slots) : usual; }
  Duration gap_at(double bytes) const {
    return gap + (is_eager(bytes) ? seconds(bytes / eager_rate.count()) : rendezvous_gap);
  }
  Duration delay_at(double bytes) const {
    const Duration fetching = is_eager(bytes) ? Duration() : rendezvous_latency + seconds(bytes / fetch_rate.count());
    return fetching + reordering.delay_at(bytes);
  }
  bool operator==(const MessageCosts&) const = default;
  uint64_t signature() const {
    return hash_of(gap.count(), eager_limit, eager_slots, eager_rate.count(), rendezvous_gap.count(),
                   rendezvous_latency.count(), fetch_rate.count(), reordering.wait.count(), reordering.most.count(),
                   reordering.packet_bytes);
  }
};

struct PathTiming {
  Duration latency;         // From the last byte sent until the receiver can act on it.
  Duration credit_latency;  // From a slot freed until the sender knows.
  bool has_wire = false;    // Without one, the sender's stores land in the receiver's buffer.
  bool streams = false;     // The receiver can start on a slice whose end has not arrived.
  double granule = 0;       // When it streams: the bytes that a block takes in before it passes any on.
  MessageCosts messages;
  SocketFlows sockets;

  bool operator==(const PathTiming&) const = default;
  uint64_t signature() const {
    return hash_of(latency.count(), credit_latency.count(), (has_wire ? 2 : 0) + (streams ? 1 : 0), granule,
                   has_wire ? messages.signature() : 0) ^
           sockets.signature;
  }
};

// A NIC as NCCL sees it: one port, or the ports of a card fused into one device.
struct NetDevice {
  int node = 0;
  int first_port = 0;
  int ports = 1;
};

// The ends of a wire, from which the packet engine lays its own flows. An end with no ports is a reducing switch.
struct Crossing {
  NetDevice from;
  NetDevice to;
  double inflation = 1;  // As in Traffic.
  int channels = 1;
  uint64_t hash = 0;
};

// How data gets from one thread block to another.
struct Path {
  Leg store;  // While the sending block writes.
  Leg wire;   // Then, while a NIC moves it, one message at a time and without either block.
  Leg load;   // While the receiving block reads.
  PathTiming timing;
  Crossing crossing;  // If it has a wire.

  // Keeps the memory, for the next path.
  void clear() {
    for (Leg* leg : {&store, &wire, &load}) {
      leg->uses.clear();
      leg->cap = Rate(kUnlimited);
    }
    timing = {};
  }
};

}  // namespace gradwire
