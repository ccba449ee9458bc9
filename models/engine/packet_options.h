#pragma once

#include <cstdint>

namespace gradwire {

// How the fabric treats packets. `packet` plays it, and the other engines model what it costs.
struct PacketOptions {
  double time_limit = 600;  // Seconds on this machine, by the estimate.
  bool pfc = true;
  bool dcqcn = true;
  double loss = 0;  // Of each frame on each link.
  double socket_loss = 0;
  double switchml_loss = 0;
  uint64_t seed = 0;
};

}  // namespace gradwire
