#pragma once

#include "models/engine/wiring.h"

namespace gradwire {

// A smaller wiring that takes exactly as long, when alone. Links that can never be contended turn into rate caps,
// and of each set of workers, connections and links that are alike, one stands for all.
Wiring folded(const Wiring& wiring);

}  // namespace gradwire
