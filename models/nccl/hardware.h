#pragma once

#include "models/aggregation/switchml.h"
#include "models/collective.h"
#include "models/constants.h"
#include "models/engine/wiring.h"
#include "models/nccl/choice.h"
#include "models/nccl/communicator.h"

namespace gradwire::nccl {

// What the algorithms build their wirings from.
struct Hardware {
  const Cluster& cluster;
  const Constants& constants;
  const Settings& settings;
  const Transports& transports;
  const SwitchMlSpec& switchml;
  bool may_fold;  // Channels that repeat others link for link may be left out, and only counted.
  std::vector<ResourceId>& link_numbers;  // Working space; see WiringBuilder.
};

}  // namespace gradwire::nccl
