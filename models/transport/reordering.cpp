#include "models/transport/reordering.h"

#include <algorithm>
#include <cmath>

#include "models/constants.h"

namespace gradwire {

Duration Reordering::skew_of(double bytes) const {
  return std::min(most, wait * std::log(std::max(1.0, bytes / packet_bytes)));
}

Reordering reordering_of(const Constants& constants, int paths, int switches, Bytes packet, Rate port_rate) {
  // Paths part at every switch but the last, whose port they share.
  const Duration wait = packet / port_rate * (constants.number("fabric.spray.queue") * (switches - 1));
  return {wait, wait * std::log(paths), packet.real(), packet.real() * constants.number("fabric.spray.reorder_buffer")};
}

}  // namespace gradwire
