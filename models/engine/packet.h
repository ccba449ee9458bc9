#pragma once

#include "models/engine/flow.h"
#include "models/engine/packet_runner.h"

namespace gradwire {

// The `packet` engine. A call that crosses the network is played in packets, alone on the fabric. Calls inside a node,
// and the sharing of links among calls, are left to `flow`.
class PacketEngine : public Engine {
 public:
  // `packets` must outlive this.
  PacketEngine(PacketRunner& packets, Shortcuts shortcuts);

  EngineTraits traits() const override { return {.shortcuts = flow_.traits().shortcuts, .hashes_flows = true}; }
  Timing time_alone(const KernelPlan& plan) override;
  std::unique_ptr<GroupRunner> runner(Simulation& simulation, const GroupCalls& calls) override;
  std::optional<ClosedForm> bounds(const KernelPlan& plan) override { return flow_.bounds(plan); }
  std::optional<Bottleneck::Kind> congestion(const KernelPlan& plan) override;

 private:
  PacketRunner& packets_;
  FlowEngine flow_;
};

}  // namespace gradwire
