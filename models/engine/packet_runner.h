#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "models/bottleneck.h"
#include "models/engine/packet_schedule.h"
#include "sim/warning.h"

namespace gradwire {

// What gradwire-packet reported of one collective.
struct PacketRun {
  Duration time;
  std::map<std::string, double> figures;  // By the names that it prints.
  std::string deepest_link;               // Empty if no frame passed a switch.
};

struct PacketCall {
  Call call;
  int ranks = 0;
  nccl::Choice choice;
  int64_t repeats = 1;  // Calls played back to back.
  PacketRun run;
};

// Has gradwire-packet play each distinct collective of a scenario, alone on the fabric.
//
// The scenario is simulated twice. The first time this only notes what it is asked, so that begin() can refuse
// a long run before any of it is spent.
class PacketRunner {
 public:
  // Is told the packets done and their total.
  using Progress = std::function<void(size_t, size_t)>;

  PacketRunner(const PacketOptions& options, Progress progress) : options_(options), progress_(std::move(progress)) {}

  // Throws SimulationError, saying what to install, if the program is missing.
  // Throws InputError, with an estimate, if what was noted would take longer than the options allow.
  void begin();
  // Before begin() it is empty.
  std::optional<Duration> time(const nccl::Hardware& hardware, const Wiring& wiring, const Chunking& chunking,
                               PacketCall call);

  // What queues or losses did to a collective that has been played; empty if nothing.
  std::optional<Bottleneck::Kind> congestion(const Wiring& wiring, const Chunking& chunking) const;

  const std::vector<PacketCall>& calls() const { return calls_; }

 private:
  using Key = std::tuple<uint64_t, int64_t, int64_t, Bytes>;

  static Key key_of(const Wiring& wiring, const Chunking& chunking) {
    return {wiring.signature(), chunking.rounds, chunking.slices, chunking.slice};
  }
  PacketRun play(const PacketSchedule& schedule, double packets);

  PacketOptions options_;
  Progress progress_;
  std::string program_;
  bool has_begun_ = false;
  std::map<Key, PacketEffort> efforts_;
  std::map<Key, PacketRun> runs_;
  std::vector<PacketCall> calls_;
  PacketEffort total_;
  double packets_done_ = 0;
};

}  // namespace gradwire
