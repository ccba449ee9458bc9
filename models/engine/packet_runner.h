#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "models/bottleneck.h"
#include "models/engine/packet_call.h"
#include "models/engine/packet_schedule.h"
#include "models/engine/shortcuts.h"
#include "models/group.h"
#include "sim/warning.h"

namespace gradwire {

// Has gradwire-packet play a scenario's collectives, and keeps the account of what that takes and of what it saw.
//
// The scenario is simulated twice. The first time this only notes what it is asked, so that begin() can refuse
// a long run before any of it is spent.
class PacketRunner {
 public:
  // Is told the packets done and their total.
  using Progress = std::function<void(size_t, size_t)>;
  // How a job's collectives are played. Together, it throws InputError as soon as too much has been noted.
  enum class Jobs { kEachCallAlone, kCallsTogether };

  PacketRunner(const PacketOptions& options, Jobs jobs, Progress progress)
      : options_(options), jobs_(jobs), progress_(std::move(progress)) {}

  const PacketOptions& options() const { return options_; }
  bool plays_calls_together() const { return jobs_ == Jobs::kCallsTogether; }

  // Throws SimulationError, saying what to install, if the program is missing.
  // Throws InputError, with an estimate, if what was noted would take longer than the options allow.
  void begin();
  bool has_begun() const { return !program_.empty(); }
  const std::string& program() const { return program_; }

  // Of a call that has the fabric to itself. Before begin() it is empty.
  std::optional<Duration> time_alone(const KernelPlan& plan, const Shortcuts& shortcuts);
  // What queues or losses did to a call that has been played alone; empty if nothing.
  std::optional<Bottleneck::Kind> congestion(const KernelPlan& plan) const;

  // For a call that is played among others: before begin(), and after it. Like calls add up to one entry.
  void note(const PacketEffort& effort);
  void record(const PacketCall& call, double packets);

  const std::vector<PacketCall>& calls() const { return calls_; }
  const std::set<Warning>& warnings() const { return warnings_; }

 private:
  using Key = std::tuple<uint64_t, int64_t, int64_t, Bytes>;

  static Key key_of(const KernelPlan& plan);
  void require_within_limit() const;
  PacketRun play(const PacketSchedule& schedule, double packets) const;
  void report(double more_packets) const;

  PacketOptions options_;
  Jobs jobs_;
  Progress progress_;
  std::string program_;
  std::set<Key> noted_;
  std::map<Key, PacketRun> runs_;
  std::vector<PacketCall> calls_;
  std::map<std::tuple<Call, int, nccl::Choice>, size_t> recorded_;  // Places in `calls_`.
  std::set<Warning> warnings_;
  PacketEffort total_;
  double packets_done_ = 0;
};

// Collects the lines in which gradwire-packet reports on a call.
class PacketReport {
 public:
  // Returns the line's name, or nothing if it is a complaint.
  std::string read(const std::string& line);
  double figure(const std::string& name) const { return run_.figures.at(name); }
  bool has(const std::string& name) const { return run_.figures.contains(name); }
  // Throws SimulationError if a sum was wrong.
  PacketRun run(const std::vector<std::string>& link_names) const;
  [[noreturn]] void fail(int status) const;

 private:
  PacketRun run_;
  std::string complaint_;
};

}  // namespace gradwire
