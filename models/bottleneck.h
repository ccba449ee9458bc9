#pragma once

#include <optional>
#include <string>

#include "sim/resource.h"

namespace gradwire {

class Cluster;

// What holds a collective back most.
struct Bottleneck {
  enum class Kind {
    kGpuMemory,  // A communicator of one rank only copies.
    kHostLaunch,
    kLatency,
    kLink,
    kThreadBlocks,
    kWindow,
    kConnectionRate,
    kTcpFlows,
    kSlotPool,
    kSlotPoolTimeouts,
    kSwitchMlHost,
    kSwitchPort,
    kLossRecovery,
    kDcqcn,
    kPfcPauses,
  };

  Kind kind = Kind::kLatency;
  std::optional<ResourceId> link;          // For kLink.
  std::optional<ResourceId> close_behind;  // A NIC port that is nearly as full as that link.
};

std::string describe(const Bottleneck& bottleneck, const Cluster& cluster);

}  // namespace gradwire
