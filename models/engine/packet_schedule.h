#pragma once

#include <string>
#include <vector>

#include "models/nccl/hardware.h"

namespace gradwire {

struct PacketOptions {
  double time_limit = 600;  // Seconds on this machine, by the estimate.
  bool pfc = true;
  bool dcqcn = true;
  double loss = 0;  // Of each frame on each link.
  double socket_loss = 0;
  double switchml_loss = 0;
  uint64_t seed = 0;
};

// The input of gradwire-packet, in the format that docs/packet.md gives.
struct PacketSchedule {
  std::string text;
  std::vector<std::string> link_names;
};

struct PacketEffort {
  double packets = 0;  // With data, if none is lost.
  double seconds = 0;  // To play them.
};

// Both throw InputError if the packet engine has no protocol for the wiring.
PacketEffort packet_effort(const nccl::Hardware& hardware, const Wiring& wiring, const Chunking& chunking);
PacketSchedule packet_schedule(const nccl::Hardware& hardware, const PacketOptions& options, const Wiring& wiring,
                               const Chunking& chunking);

}  // namespace gradwire
