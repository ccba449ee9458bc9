#include "models/engine/packet.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "models/engine/packet_session.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kWidestAllToAllInPackets = 512;

void require_narrow_enough(const KernelPlan& plan) {
  const int ranks = plan.comm().ranks();
  if (plan.call.op != Op::kAllToAll || ranks <= kWidestAllToAllInPackets) return;
  throw InputError(
      "engine", fmt::format("an all-to-all of {} ranks is beyond the limit of {} for \"packet\", which would need "
                            "gigabytes for its connections and hours for their packets; use fewer ranks, or \"flow\"",
                            ranks, kWidestAllToAllInPackets));
}

Timing timing_of(const KernelPlan& plan, std::optional<Duration> played) {
  const ClosedForm formula = closed_form(plan.wiring(), plan.chunking);
  const Duration time = played.value_or(formula.time);
  return {.time = time, .latency = std::min(formula.latency, time), .from_packets = true};
}

// Whether another group uses a port, a cable or a socket thread that these calls do.
bool meets_other_groups(const GroupCalls& calls) {
  return std::ranges::any_of(calls.activities, [&](const CallActivity& activity) {
    const KernelPlan plan = calls.plan(activity.call);
    return std::ranges::any_of(plan.link_loads()->uses, [&](const Use& use) {
      return plan.hardware.cluster.kind(use.resource) >= LinkKind::kNic && calls.resource_of_link[use.resource] >= 0;
    });
  });
}

class SessionRunner : public GroupRunner {
 public:
  SessionRunner(Simulation& simulation, const GroupCalls& calls, std::shared_ptr<PacketSession> session,
                PacketRunner& packets)
      : session_(std::move(session)), packets_(packets), stand_in_(activity_runner(simulation, calls.activities)) {
    numbers_.reserve(calls.activities.size());
    for (const CallActivity& activity : calls.activities)
      numbers_.push_back(session_->add(calls.plan(activity.call), activity.traffic_class));
  }

  void start(int call, int repeats, const Wakeup& done) override {
    if (packets_.has_begun()) return session_->start(numbers_[call], repeats, done);
    const PacketEffort& each = session_->effort(numbers_[call]);
    packets_.note({each.packets * repeats, each.seconds * repeats});
    stand_in_->start(call, repeats, done);
  }

 private:
  std::shared_ptr<PacketSession> session_;
  PacketRunner& packets_;
  std::unique_ptr<GroupRunner> stand_in_;
  std::vector<size_t> numbers_;  // The session's, by call.
};

class RetimedRunner : public GroupRunner {
 public:
  RetimedRunner(Simulation& simulation, std::vector<CallActivity> activities)
      : activities_(std::move(activities)), runner_(activity_runner(simulation, activities_)) {}

  void start(int call, int repeats, const Wakeup& done) override { runner_->start(call, repeats, done); }

 private:
  std::vector<CallActivity> activities_;
  std::unique_ptr<GroupRunner> runner_;
};

}  // namespace

PacketEngine::PacketEngine(PacketRunner& packets, Shortcuts shortcuts)
    : packets_(packets), flow_(shortcuts, nullptr, /*wires_every_pair=*/true) {}

EngineTraits PacketEngine::traits() const {
  Shortcuts shortcuts = flow_.traits().shortcuts;
  // Every group must then put its own packets in the queues.
  if (packets_.plays_calls_together()) shortcuts.fold = false;
  return {.shortcuts = shortcuts, .hashes_flows = true};
}

Timing PacketEngine::play_call(const KernelPlan& plan) {
  return timing_of(plan, packets_.time_alone(plan, flow_.traits().shortcuts));
}

Timing PacketEngine::time_alone(const KernelPlan& plan) {
  if (plan.comm().nodes() == 1) return flow_.time_alone(plan);
  require_narrow_enough(plan);
  // A job's calls are then timed by its runners.
  if (packets_.plays_calls_together() && !plan.call.is_benchmark) return timing_of(plan, std::nullopt);
  return play_call(plan);
}

// Nothing can disturb its packets, so each call is played once, and for all groups that are alike.
std::unique_ptr<GroupRunner> PacketEngine::undisturbed_runner(Simulation& simulation, const GroupCalls& calls) {
  std::vector<CallActivity> activities(calls.activities.begin(), calls.activities.end());
  for (CallActivity& activity : activities) {
    const KernelPlan plan = calls.plan(activity.call);
    const Timing timing = play_call(plan);
    const double moving = in_seconds(timing.time - timing.latency);
    if (moving <= 0) activity.work = 0;
    activity.delay = plan.start_up + (activity.work > 0 ? timing.latency : timing.time);
    activity.cap = activity.work > 0 ? activity.work / moving : kUnlimited;
  }
  return std::make_unique<RetimedRunner>(simulation, std::move(activities));
}

std::unique_ptr<GroupRunner> PacketEngine::runner(Simulation& simulation, const GroupCalls& calls) {
  if (!packets_.plays_calls_together() || calls.ranks < 2 || calls.activities.empty())
    return flow_.runner(simulation, calls);
  const KernelPlan first = calls.plan(calls.activities.front().call);
  if (first.comm().nodes() == 1) return flow_.runner(simulation, calls);
  if (!meets_other_groups(calls)) return undisturbed_runner(simulation, calls);
  std::shared_ptr<PacketSession> session = session_.lock();
  if (!session) session_ = session = std::make_shared<PacketSession>(simulation, first.hardware, packets_);
  return std::make_unique<SessionRunner>(simulation, calls, std::move(session), packets_);
}

std::optional<Bottleneck::Kind> PacketEngine::congestion(const KernelPlan& plan) { return packets_.congestion(plan); }

}  // namespace gradwire
