#pragma once

#include "models/engine/flow.h"
#include "models/engine/packet_runner.h"

namespace gradwire {

class PacketSession;

// The `packet` engine. A call that crosses the network is played in packets. In a job, the calls of all groups that
// share a port or a cable are played together, if the runner allows. Calls inside a node are left to `flow`.
class PacketEngine : public Engine {
 public:
  // `packets` must outlive this.
  PacketEngine(PacketRunner& packets, Shortcuts shortcuts);

  EngineTraits traits() const override;
  Timing time_alone(const KernelPlan& plan) override;
  std::unique_ptr<GroupRunner> runner(Simulation& simulation, const GroupCalls& calls) override;
  std::optional<ClosedForm> bounds(const KernelPlan& plan) override { return flow_.bounds(plan); }
  std::optional<Bottleneck::Kind> congestion(const KernelPlan& plan) override;

 private:
  // Before the runner has begun, the formula stands in.
  Timing play_call(const KernelPlan& plan);
  std::unique_ptr<GroupRunner> undisturbed_runner(Simulation& simulation, const GroupCalls& calls);

  PacketRunner& packets_;
  FlowEngine flow_;
  std::weak_ptr<PacketSession> session_;  // Of the job in hand, whose runners own it.
};

}  // namespace gradwire
