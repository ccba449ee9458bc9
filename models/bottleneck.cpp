#include "models/bottleneck.h"

#include "topologies/cluster.h"

namespace gradwire {

std::string describe(const Bottleneck& bottleneck, const Cluster& cluster) {
  using enum Bottleneck::Kind;
  switch (bottleneck.kind) {
    case kGpuMemory: return "GPU memory";
    case kHostLaunch: return "host launch";
    case kLatency: return "latency";
    case kThreadBlocks: return "thread blocks";
    case kWindow: return "window over round trip";
    case kConnectionRate: return "rate of one connection";
    case kTcpFlows: return "TCP flows and their threads";
    case kSlotPool: return "slot pool over round trip";
    case kSlotPoolTimeouts: return "slot pool, with timeouts";
    case kSwitchMlHost: return "SwitchML's host threads";
    case kSwitchPort: return "the switch's port";
    case kLossRecovery: return "loss recovery";
    case kDcqcn: return "DCQCN";
    case kPfcPauses: return "PFC pauses";
    case kLink: break;
  }
  const std::string link = cluster.name(bottleneck.link.value());
  return bottleneck.close_behind ? link + ", and nearly " + cluster.name(*bottleneck.close_behind) : link;
}

}  // namespace gradwire
