#pragma once

#include "sim/units.h"

namespace gradwire {

class Constants;

// What it costs that a sprayed message's packets arrive out of order.
//
// Each packet waits in the queues of its own path, for a time that is taken as exponential with mean w. A message is
// whole when its last packet is in, and the greatest of k such waits exceeds their mean by about w ln k. Packets on one
// path wait together, so k is at most the number of paths. Meanwhile the receiver must hold what has overtaken the
// latest packet, so a connection passes no more than that buffer in w ln k.
struct Reordering {
  Duration wait;  // w
  Duration most;  // w ln k, over all the paths.
  double packet_bytes = 0;
  double buffer_bytes = 0;

  Duration delay_at(double bytes) const { return most == Duration() ? most : skew_of(bytes); }
  Rate most_rate() const { return most == Duration() ? Rate(kUnlimited) : Rate(buffer_bytes / in_seconds(most)); }
  bool operator==(const Reordering&) const = default;

 private:
  Duration skew_of(double bytes) const;
};

// For a flow that is sprayed over `paths`, each through `switches`.
Reordering reordering_of(const Constants& constants, int paths, int switches, Bytes packet, Rate port_rate);

}  // namespace gradwire
