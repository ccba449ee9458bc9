#pragma once

#include <map>

#include "models/engine/engine.h"
#include "sim/memo.h"

namespace gradwire {

// The `flow` engine. Alone, a call is folded, and then as little of it is played as the shortcuts allow. Among others
// it is one activity, which shares links by max-min fairness.
class FlowEngine : public Engine {
 public:
  // Without a `memo` to share with other engines, it has its own. Unless it `wires_every_pair`, or the shortcuts allow
  // no closed forms, a wide all-to-all is timed from its links' loads.
  explicit FlowEngine(Shortcuts shortcuts, Memo* memo = nullptr, bool wires_every_pair = false);

  EngineTraits traits() const override { return {.shortcuts = shortcuts_, .folds_channels = shortcuts_.fold}; }
  Timing time_alone(const KernelPlan& plan) override;
  std::unique_ptr<GroupRunner> runner(Simulation& simulation, const GroupCalls& calls) override;
  std::optional<ClosedForm> bounds(const KernelPlan& plan) override;

 private:
  struct SignedWiring {
    const Wiring& wiring;
    uint64_t signature;
  };

  bool is_too_wide_to_wire(const KernelPlan& plan) const;
  uint64_t signature_of(const KernelPlan& plan) const;
  SignedWiring least_wiring(const KernelPlan& plan);
  ClosedForm formula_for(const KernelPlan& plan);

  Shortcuts shortcuts_;
  bool wires_every_pair_;
  std::map<uint64_t, std::pair<Wiring, uint64_t>> folded_;  // With its signature, by that of the whole.
  Memo own_memo_;
  Memo* memo_;  // Null if the shortcuts allow none.
};

// Runs each call as one activity.
std::unique_ptr<GroupRunner> activity_runner(Simulation& simulation, std::span<const CallActivity> activities);

}  // namespace gradwire
