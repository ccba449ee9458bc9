#pragma once

#include "models/engine/engine.h"

namespace gradwire {

// The `chunk` engine plays every slice of every call, alone or among others. It takes no shortcut, and so tests `flow`.
class ChunkEngine : public Engine {
 public:
  EngineTraits traits() const override;
  Timing time_alone(const KernelPlan& plan) override;
  std::unique_ptr<GroupRunner> runner(Simulation& simulation, const GroupCalls& calls) override;
  std::optional<ClosedForm> bounds(const KernelPlan& plan) override;
};

}  // namespace gradwire
