#include "models/engine/flow.h"

#include <algorithm>
#include <cmath>

#include "models/engine/extrapolation.h"
#include "models/engine/folding.h"
#include "models/engine/player.h"
#include "models/nccl/p2p.h"
#include "sim/simulation.h"

namespace gradwire {
namespace {

class ActivityRunner : public GroupRunner, private Process {
 public:
  ActivityRunner(Simulation& simulation, std::span<const CallActivity> activities)
      : simulation_(simulation), activities_(activities) {}

  void start(int call, int repeats, const Wakeup& done) override {
    const CallActivity& activity = activities_[call];
    if (activity.uses.empty()) {
      // Nothing can slow it, so one event will do.
      simulation_.after(activity.delay * repeats + seconds(activity.work * repeats / activity.cap), done);
      return;
    }
    running_ = &activity;
    repeats_ = repeats;
    done_ = done;
    simulation_.after(activity.delay * repeats, {this});
  }

 private:
  void wake(uint32_t /*tag*/) override {
    simulation_.start(running_->work * repeats_, {running_->uses, running_->cap}, done_);
  }

  Simulation& simulation_;
  std::span<const CallActivity> activities_;
  const CallActivity* running_ = nullptr;
  int repeats_ = 0;
  Wakeup done_;
};

// Every pair exchanges the same n slices, and all start together. A thread block takes t = overhead + slice / rate
// for one slice, and two things can hold the exchange back:
//
//   links:   the fullest link is busy for L, and has no work until a first slice is written:   t + L
//   blocks:  a lane serves its b peers one after another, n slices each:                       t n ceil(b)
//
// After the later of those, the last slice still flies to the farthest peer and is read there:
//
//   T = max(t + L, t n ceil(b)) + latency + t
Timing time_wide_all_to_all(const KernelPlan& plan) {
  nccl::AllToAllLoads all = nccl::all_to_all_loads(plan.hardware, plan.comm(), plan.choice);
  auto loads = std::make_shared<const LinkLoads>(
      LinkLoads{.uses = std::move(all.loads), .busiest = 1, .efficiency = all.efficiency});
  const Chunking& chunking = plan.chunking;
  const Duration slice_time = all.per_slice + chunking.slice / all.pair_rate;
  const Duration links_bound = slice_time + loads->fullest(plan.hardware.cluster, chunking.bytes()).busy;
  const Duration blocks_bound = slice_time * (static_cast<double>(chunking.slices) * std::ceil(all.batches));
  return {.time = std::max(links_bound, blocks_bound) + all.latency + slice_time,
          .latency = all.latency,
          .from_closed_form = true,
          .link_loads = std::move(loads)};
}

}  // namespace

std::unique_ptr<GroupRunner> activity_runner(Simulation& simulation, std::span<const CallActivity> activities) {
  return std::make_unique<ActivityRunner>(simulation, activities);
}

bool FlowEngine::is_too_wide_to_wire(const KernelPlan& plan) const {
  return plan.call.op == Op::kAllToAll && shortcuts_.closed_form && plan.comm().ranks() > widest_wired_all_to_all_;
}

Timing FlowEngine::time_alone(const KernelPlan& plan) {
  if (is_too_wide_to_wire(plan)) return time_wide_all_to_all(plan);
  const Chunking& chunking = plan.chunking;
  const uint64_t signature = plan.link_loads()->signature;
  const std::tuple key(signature, chunking.rounds, chunking.slices, chunking.slice);
  if (const auto known = timings_.find(key); shortcuts_.memoise && known != timings_.end()) return known->second;

  if (shortcuts_.fold && (!shortcuts_.memoise || !folded_.contains(signature)))
    folded_[signature] = folded(plan.wiring());
  const Wiring& wiring = shortcuts_.fold ? folded_[signature] : plan.wiring();
  if (!shortcuts_.skip_periods && !shortcuts_.closed_form) require_playable(wiring, chunking, plan.call.op);
  const ClosedForm formula = closed_form(wiring, chunking);
  const std::optional<Extrapolation> played = play_and_extrapolate(wiring, chunking, shortcuts_);
  return timings_[key] = {.time = played ? played->time : formula.time,
                          .latency = formula.latency,
                          .from_closed_form = !played,
                          .skipped_periods = played && played->skipped_periods};
}

std::unique_ptr<GroupRunner> FlowEngine::runner(Simulation& simulation, const GroupCalls& calls) {
  return activity_runner(simulation, calls.activities);
}

std::optional<ClosedForm> FlowEngine::bounds(const KernelPlan& plan) {
  if (is_too_wide_to_wire(plan)) return std::nullopt;
  const auto small = folded_.find(plan.link_loads()->signature);
  return closed_form(small != folded_.end() ? small->second : plan.wiring(), plan.chunking);
}

}  // namespace gradwire
