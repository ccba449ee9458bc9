#pragma once

#include "models/engine/wiring.h"

namespace gradwire {

// A collective's time from formulas, in time proportional to its connections, each at its steady share of its links.
struct ClosedForm {
  Duration time;
  Duration latency;  // The part that more bandwidth would not shorten.
  // The least time that thread blocks, a connection's own rate, and its window over its round trip each allow.
  Duration blocks_bound;
  Duration connection_bound;
  Duration window_bound;
};

ClosedForm closed_form(const Wiring& wiring, const Chunking& chunking);

}  // namespace gradwire
