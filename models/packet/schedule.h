#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "models/packet/clock.h"

namespace gradwire::packet {

// Links of the fabric, in order.
using Route = std::vector<size_t>;

// The program's input: a topology and a chunk schedule. docs/packet.md gives the format. Rates are bytes a second.
struct Schedule {
  struct Link {
    double rate;
    Picoseconds delay;
    int64_t owner;  // The switch that sends on it, or -1 for a NIC.
  };
  struct BusUse {
    size_t bus;
    double coefficient;

    bool operator<(const BusUse& other) const {
      return std::tie(bus, coefficient) < std::tie(other.bus, other.coefficient);
    }
  };
  // A way over the buses inside nodes.
  struct Leg {
    double cap;
    std::vector<BusUse> uses;

    bool operator<(const Leg& other) const { return std::tie(cap, uses) < std::tie(other.cap, other.uses); }
  };
  // The slots of one SwitchML switch. Below the root, it passes its sums up.
  struct Pool {
    int64_t parent;  // Or -1.
    Route up;
    Route down;
  };
  // A queue pair, a socket, or a SwitchML worker.
  struct Flow {
    double cap;        // Of payload.
    const Route& out;  // Both are in `routes`.
    const Route& back;
    size_t pool = 0;
  };
  struct Wire {
    std::string protocol;  // Empty if the connection stays inside a node.
    int64_t message_bytes;
    Picoseconds message_time;
    Leg sending;
    Leg receiving;
    std::vector<Flow> flows;
    int64_t copies = 1;  // Wires that it stands for, in the counters.
  };
  struct Connection {
    int window;
    Picoseconds latency;
    Picoseconds credit_latency;
    bool streams;
    Leg store;
    Leg load;
    Wire wire;
    Picoseconds sweep = 0;  // Without a wire: how long the writer works before any of a slice can be used.
  };
  struct Stage {
    int64_t slices;
    double slice_bytes;
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
  };
  struct Pace {
    double rate;
    Picoseconds overhead;
  };
  struct Worker {
    int64_t rounds;
    double rate;
    Picoseconds overhead;
    std::vector<Stage> stages;
    std::optional<Pace> pace;
  };

  // The workers from this one on, until the next call's, and their connections.
  struct Call {
    size_t first_worker = 0;
    size_t traffic_class = 0;
  };

  Schedule() = default;
  Schedule(Schedule&&) = default;

  // Each throws if the schedule does not set it.
  double number(const std::string& name) const;
  int64_t integer(const std::string& name, int64_t least = 0) const;  // Of 2^53 at most.
  Picoseconds duration(const std::string& name) const { return from_seconds(number(name)); }

  std::map<std::string, double> settings;
  std::vector<double> bus_rates;
  std::vector<double> switch_buffers;
  std::vector<double> class_weights{1};
  std::vector<Link> links;
  std::set<Route> routes;  // Flows that go one way share it, which keeps it in the cache.
  std::vector<Pool> pools;
  std::vector<Connection> connections;
  std::vector<Worker> workers;
  std::vector<Call> calls;  // At least one.
  bool awaits_commands = false;
};

// Reads to the end, or to the record "commands". Throws std::invalid_argument, naming the line.
Schedule read_schedule(std::istream& in);

}  // namespace gradwire::packet
