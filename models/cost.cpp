#include "models/cost.h"

#include "topologies/cluster.h"

namespace gradwire {

void LinkLoads::count(double work, std::vector<double>& link_bytes) const {
  for (const Use& use : uses) link_bytes[use.resource] += use.coefficient * efficiency * work;
}

FullestLink LinkLoads::fullest(const Cluster& cluster, double work) const {
  double most_per_byte = 0;
  ResourceId link = 0;
  for (const Use& use : uses) {
    const double per_byte = use.coefficient / cluster.capacity(use.resource).count();
    // Of links that differ only by rounding, the first is named.
    if (per_byte <= most_per_byte * (1 + 1e-9)) continue;
    most_per_byte = per_byte;
    link = use.resource;
  }
  return {link, seconds(most_per_byte * work)};
}

}  // namespace gradwire
