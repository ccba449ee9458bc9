#include "models/engine/chunk.h"

#include <deque>

#include "models/engine/flow.h"
#include "models/engine/player.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::vector<ResourceId> resources_of(const Wiring& wiring, std::span<const int> resource_of_link) {
  std::vector<ResourceId> resources;
  resources.reserve(wiring.links.size());
  for (const ResourceId link : wiring.links) {
    precondition(resource_of_link[link] >= 0, "every link of a played call is a resource of the simulation");
    resources.push_back(resource_of_link[link]);
  }
  return resources;
}

class SliceRunner : public GroupRunner, private Process {
 public:
  SliceRunner(Simulation& simulation, const GroupCalls& calls) : simulation_(simulation) {
    for (const CallActivity& activity : calls.activities)
      calls_.emplace_back(simulation, calls.plan(activity.call), calls.resource_of_link, activity.traffic_class);
  }

  void start(int call, int repeats, const Wakeup& done) override {
    running_ = &calls_[call];
    repeats_left_ = repeats;
    done_ = done;
    launch_next();
  }

 private:
  enum Tag : uint32_t { kEnded, kStartedUp };
  struct WiredCall {
    WiredCall(Simulation& simulation, const KernelPlan& plan, std::span<const int> resource_of_link, int traffic_class)
        : wiring(plan.wiring()),
          chunking(plan.chunking),
          start_up(plan.start_up),
          player(simulation, wiring, resources_of(wiring, resource_of_link), traffic_class) {}

    Wiring wiring;
    Chunking chunking;
    Duration start_up;
    Player player;
  };

  void launch_next() {
    if (repeats_left_-- == 0) return simulation_.after({}, done_);
    simulation_.after(running_->start_up, {this, kStartedUp});
  }

  void wake(uint32_t tag) override {
    if (tag == kEnded) return launch_next();
    running_->player.play(running_->chunking, {this, kEnded});
  }

  Simulation& simulation_;
  std::deque<WiredCall> calls_;  // A player refers to its wiring, so they must not move.
  WiredCall* running_ = nullptr;
  int repeats_left_ = 0;
  Wakeup done_;
};

}  // namespace

EngineTraits ChunkEngine::traits() const {
  return {
      .shortcuts = {.fold = false, .memoise = false, .skip_periods = false, .closed_form = false, .lockstep = false},
      .needs_every_link = true};
}

Timing ChunkEngine::time_alone(const KernelPlan& plan) {
  const Wiring& wiring = plan.wiring();
  require_playable(wiring, plan.chunking, plan.call.op);
  const Duration latency = closed_form(wiring, plan.chunking).latency;
  return {.time = play_alone(wiring, plan.chunking), .latency = latency};
}

std::unique_ptr<GroupRunner> ChunkEngine::runner(Simulation& simulation, const GroupCalls& calls) {
  // A lone rank has no slices to play.
  if (calls.ranks < 2) return activity_runner(simulation, calls.activities);
  return std::make_unique<SliceRunner>(simulation, calls);
}

std::optional<ClosedForm> ChunkEngine::bounds(const KernelPlan& plan) {
  return closed_form(plan.wiring(), plan.chunking);
}

}  // namespace gradwire
