#pragma once

#include <string>
#include <vector>

#include "models/engine/packet_options.h"
#include "models/nccl/hardware.h"

namespace gradwire {

// One call, for gradwire-packet to play.
struct PacketWork {
  Wiring wiring;
  Chunking chunking;
  std::vector<int> copies;  // By crossing: the wires that it stands for. Empty if each is only itself.
  int traffic_class = 0;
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

// Both throw InputError if the packet engine has no protocol for a wiring. Calls on one fabric must speak the same.
PacketEffort packet_effort(const nccl::Hardware& hardware, const PacketWork& work);
PacketSchedule packet_schedule(const nccl::Hardware& hardware, const PacketOptions& options,
                               std::span<const PacketWork> calls);

}  // namespace gradwire
