#pragma once

#include "models/engine/wiring.h"

namespace gradwire {

// A smaller wiring that takes exactly as long, when alone. Links that can never be contended turn into rate caps,
// and of each set of workers, connections and links that are alike, one stands for all.
Wiring folded(const Wiring& wiring);

// For packets, which notice every neighbour in a queue. Wires that share a port or a cable, directly or through others,
// make a part. Of parts that are alike one is kept, with all its own wires; inside the nodes the load of all counts.
struct AlikeParts {
  Wiring wiring;            // With its links and crossings.
  std::vector<int> copies;  // By crossing: the wires that it stands for.
};
AlikeParts one_of_alike_parts(const Wiring& wiring, const Cluster& cluster);

}  // namespace gradwire
