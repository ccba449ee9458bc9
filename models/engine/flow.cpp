#include "models/engine/flow.h"

#include <algorithm>
#include <cmath>

#include "models/engine/extrapolation.h"
#include "models/engine/folding.h"
#include "models/engine/player.h"
#include "models/nccl/chunking.h"
#include "models/nccl/p2p.h"
#include "sim/simulation.h"

namespace gradwire {
namespace {

// Where hashing makes all pairs differ, each of them ends at a time
// of its own and changes the rates of all the others, so playing them grows with the fourth power of the ranks.
constexpr int kWidestWiredAllToAll = 128;
constexpr int kWidestWiredHashedAllToAll = 16;

bool is_hashed(const KernelPlan& plan) {
  const Cluster& cluster = plan.hardware.cluster;
  const auto leaf_of = [&](const nccl::Island& island) {
    return cluster.fabric().leaf_of({cluster.node_of(island.members.front()), 0});
  };
  const std::vector<nccl::Island>& islands = plan.comm().islands;
  return cluster.fabric().spec().routing == Routing::kEcmp &&
         std::ranges::count(islands, leaf_of(islands.front()), leaf_of) < std::ssize(islands);
}

class ActivityRunner : public GroupRunner, private Process {
 public:
  ActivityRunner(Simulation& simulation, std::span<const CallActivity> activities) : simulation_(simulation) {
    for (const CallActivity& activity : activities) {
      // One call runs at a time, so those that load the same links share an activity.
      const size_t alike = std::ranges::find(activities, activity.uses, &CallActivity::uses) - activities.begin();
      std::optional<ActivityId> kept = alike < calls_.size() ? calls_[alike].kept : std::nullopt;
      if (!kept && !activity.uses.empty())
        kept = simulation.keep({.uses = activity.uses, .traffic_class = activity.traffic_class});
      calls_.push_back({activity.delay, activity.work, activity.cap, kept});
    }
  }

  void start(int call, int repeats, const Wakeup& done) override {
    running_ = calls_[call];
    running_.work *= repeats;
    // If nothing can slow it, one event will do.
    if (!running_.kept)
      return simulation_.after(running_.delay * repeats + seconds(running_.work / running_.cap), done);
    done_ = done;
    simulation_.after(running_.delay * repeats, {this});
  }

 private:
  struct KeptCall {
    Duration delay;
    double work;
    double cap;
    std::optional<ActivityId> kept;
  };

  void wake(uint32_t /*tag*/) override { simulation_.start(running_.work, *running_.kept, running_.cap, done_); }

  Simulation& simulation_;
  std::vector<KeptCall> calls_;
  KeptCall running_{};
  Wakeup done_;
};

// Every pair exchanges the same n slices, and all start together. A thread block takes t = overhead + slice / rate
// for one slice. Each is a message, which holds its connection for at least the proxy's gap g. A connection passes a
// window of w slices in a round trip R, so beyond its first w its pace is q = max(g, R / w). A lane serves b peers one
// after another, and leaves each once its last w slices are buffered. Three things can hold the exchange back:
//
//   links:     the fullest link is busy for L, and has no work until a first slice is written:   t + L
//   blocks:    the lane writes every slice, and the last is then posted:                         t n b + g
//   messages:  the last peer's all go after the lane has left the others:
//                                                        t + (b - 1) max(t n, q (n - w)) + g w + q (n - w)
//
// After the latest of those, the last slice still flies to the farthest peer and is read there, in latency + t.
// Where t stands alone, it is for a block whose other half is idle.
Timing time_wide_all_to_all(const KernelPlan& plan) {
  nccl::AllToAllLoads all = nccl::all_to_all_loads(plan.hardware, plan.comm(), plan.choice);
  auto loads = std::make_shared<const LinkLoads>(
      LinkLoads{.uses = std::move(all.loads), .busiest = 1, .efficiency = all.efficiency});
  const Chunking& chunking = plan.chunking;
  const Duration slice_time = all.per_slice + chunking.slice / all.pair_rate;
  const Duration lone_time = all.per_slice + chunking.slice / all.lone_rate;
  const Duration links_bound = lone_time + loads->fullest(plan.hardware.cluster, chunking.bytes()).busy;
  const auto slices = static_cast<double>(chunking.slices);
  const double batches = std::ceil(all.batches);
  const Duration blocks_bound = lone_time + slice_time * (slices * batches - 1);

  const Duration gap = all.messages.gap_at(chunking.slice.real());
  const Duration latency = all.latency + all.messages.delay_at(chunking.slice.real());
  const int window = all.messages.window_at(chunking.slice.real(), nccl::kSteps);
  const Duration pace = std::max(gap, (gap + latency + lone_time + all.credit_latency) / window);
  const double beyond_window = std::max(0.0, slices - window);
  const Duration last_peer = gap * (slices - beyond_window) + pace * beyond_window;
  const Duration messages_bound =
      lone_time + last_peer + std::max(slice_time * slices, pace * beyond_window) * (batches - 1);
  return {.time = std::max({links_bound, blocks_bound + gap, messages_bound}) + latency + lone_time,
          .latency = latency,
          .from_closed_form = true,
          .link_loads = std::move(loads)};
}

}  // namespace

std::unique_ptr<GroupRunner> activity_runner(Simulation& simulation, std::span<const CallActivity> activities) {
  return std::make_unique<ActivityRunner>(simulation, activities);
}

FlowEngine::FlowEngine(Shortcuts shortcuts, Memo* memo, bool wires_every_pair)
    : shortcuts_(shortcuts), wires_every_pair_(wires_every_pair), memo_(memo != nullptr ? memo : &own_memo_) {
  if (!shortcuts.memoise) memo_ = nullptr;
}

bool FlowEngine::is_too_wide_to_wire(const KernelPlan& plan) const {
  if (plan.call.op != Op::kAllToAll || !shortcuts_.closed_form || wires_every_pair_) return false;
  return plan.comm().ranks() > (is_hashed(plan) ? kWidestWiredHashedAllToAll : kWidestWiredAllToAll);
}

uint64_t FlowEngine::signature_of(const KernelPlan& plan) const {
  return hash_of(plan.link_loads()->signature, shortcuts_.fold);
}

// Wirings that differ only in links that never limit them fold to the same.
FlowEngine::SignedWiring FlowEngine::least_wiring(const KernelPlan& plan) {
  const uint64_t whole = plan.link_loads()->signature;
  if (!shortcuts_.fold) return {plan.wiring(), whole};
  auto known = folded_.find(whole);
  if (known == folded_.end() || memo_ == nullptr) {
    Wiring small = folded(plan.wiring());
    const uint64_t signature = small.signature();
    known = folded_.insert_or_assign(whole, std::pair(std::move(small), signature)).first;
  }
  return {known->second.first, known->second.second};
}

ClosedForm FlowEngine::formula_for(const KernelPlan& plan) {
  return recalled(memo_, with_chunking(signature_of(plan), plan.chunking),
                  [&] { return closed_form(least_wiring(plan).wiring, plan.chunking); });
}

Timing FlowEngine::time_alone(const KernelPlan& plan) {
  if (is_too_wide_to_wire(plan)) return time_wide_all_to_all(plan);
  const uint64_t with_shortcuts =
      hash_of(signature_of(plan), shortcuts_.skip_periods, shortcuts_.closed_form, shortcuts_.most_slices);
  return recalled(memo_, with_chunking(with_shortcuts, plan.chunking), [&] {
    const ClosedForm formula = formula_for(plan);
    const auto [wiring, signature] = least_wiring(plan);
    if (!shortcuts_.skip_periods && !shortcuts_.closed_form) require_playable(wiring, plan.chunking, plan.call.op);
    const std::optional<Extrapolation> played =
        play_and_extrapolate(wiring, plan.chunking, shortcuts_, memo_, signature);
    return Timing{.time = played ? played->time : formula.time,
                  .latency = formula.latency,
                  .from_closed_form = !played,
                  .skipped_periods = played && played->skipped_periods};
  });
}

std::unique_ptr<GroupRunner> FlowEngine::runner(Simulation& simulation, const GroupCalls& calls) {
  return activity_runner(simulation, calls.activities);
}

std::optional<ClosedForm> FlowEngine::bounds(const KernelPlan& plan) {
  if (is_too_wide_to_wire(plan)) return std::nullopt;
  return formula_for(plan);
}

}  // namespace gradwire
