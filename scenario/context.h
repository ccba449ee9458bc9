#pragma once

#include <vector>

#include "scenario/simulate.h"

namespace gradwire {

// What one workload of a scenario is simulated on.
struct Context {
  const Scenario& scenario;
  const Cluster& cluster;
  Network& network;
  const std::vector<int>& nodes;  // The workload's own, in the order in which ranks fill them.
  const Outputs& outputs;
  Warnings& warnings;
  std::optional<std::vector<LinkLoad>>& links;  // To be filled if `outputs` asks for them.

  const Constants& constants() const { return scenario.cluster.constants; }
};

}  // namespace gradwire
