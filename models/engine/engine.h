#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "models/bottleneck.h"
#include "models/engine/closed_form.h"
#include "models/engine/shortcuts.h"
#include "models/group.h"

namespace gradwire {

class Simulation;
struct Wakeup;

// What an engine finds for a call that has its links to itself.
struct Timing {
  Duration time;     // After the kernel's start-up.
  Duration latency;  // The share of that which more bandwidth would not shorten.
  bool from_closed_form = false;
  bool skipped_periods = false;
  bool from_packets = false;  // So queues are already in it.
  // Only from an engine that did without the wiring. Otherwise they are the plan's.
  std::shared_ptr<const LinkLoads> link_loads;
};

// A call among others, as one activity; see Cost.
struct CallActivity {
  Call call;
  Duration delay;
  double work = 0;
  double cap = kUnlimited;
  Uses uses;  // Of the simulation's resources.
  int blocks = 0;
  int traffic_class = 0;
};

// The distinct calls of one group in a job, whose links other groups use too.
struct GroupCalls {
  int ranks = 0;
  std::span<const CallActivity> activities;  // They must outlive the runner.
  std::span<const int> resource_of_link;     // By link of the cluster: its number in the simulation, or -1.
  std::function<KernelPlan(Call)> plan;      // Only while the runner is being made.
};

// Carries out the calls of one group in a job's simulation, one at a time.
class GroupRunner {
 public:
  virtual ~GroupRunner() = default;
  // `call` indexes GroupCalls::activities.
  virtual void start(int call, int repeats, const Wakeup& done) = 0;
};

// What those who prepare an engine's work may leave out.
struct EngineTraits {
  Shortcuts shortcuts;
  bool folds_channels = false;    // It can do without channels that repeat others link for link.
  bool needs_every_link = false;  // In a job, even those links that only one group uses.
  bool hashes_flows = false;      // So groups that sit alike in a regular fabric may still take different times.
};

// Times collectives. Network decides how NCCL runs a call; an engine says how long that takes.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual EngineTraits traits() const = 0;
  virtual Timing time_alone(const KernelPlan& plan) = 0;
  virtual std::unique_ptr<GroupRunner> runner(Simulation& simulation, const GroupCalls& calls) = 0;

  // For naming the bottleneck of a call that has been timed. Its bounds are empty if it was too wide to wire.
  virtual std::optional<ClosedForm> bounds(const KernelPlan& plan) = 0;
  // What queues or losses did to it, if anything.
  virtual std::optional<Bottleneck::Kind> congestion(const KernelPlan& /*plan*/) { return std::nullopt; }
};

}  // namespace gradwire
