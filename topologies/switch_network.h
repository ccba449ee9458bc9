#pragma once

#include <span>
#include <string>
#include <vector>

#include "sim/hash.h"
#include "sim/units.h"
#include "topologies/link.h"

namespace gradwire {

// What a link is counted under: the leaf or the pod that it rises from, or the first of the sites that it joins.
struct LinkOwner {
  enum class Tier { kLeaf, kPod, kSite };

  Tier tier = Tier::kLeaf;
  int number = 0;

  auto operator<=>(const LinkOwner&) const = default;
};

// The switches that sum what some leaves send them. Each passes one stream upwards, however many it takes in.
struct AggregationTree {
  Uses upwards;      // For each byte that a member sends. The sums come back on the opposite links.
  int switches = 1;  // From the farthest member to the root, which is one of them.
  Duration latency;  // What long cables add on that way.
};

// The links between switches, and the ways over them from leaf to leaf. Links come in pairs: `link ^ 1` is the way
// back. All that finds a way throws InputError if there is none.
class SwitchNetwork {
 public:
  virtual ~SwitchNetwork() = default;

  virtual const std::vector<double>& rates() const = 0;  // By link, in bytes a second.
  virtual std::string name(ResourceId link) const = 0;
  virtual LinkOwner owner_of(ResourceId link) const = 0;

  // The rest are for two different leaves.
  virtual int switches_between(int from, int to) const = 0;
  // What long cables add, one way.
  virtual Duration latency(int from, int to) const = 0;
  // The cables that the first switch can choose among.
  virtual int exits(int from, int to) const = 0;
  // Every switch on the way hashes the flow onto one cable.
  virtual Route route(int from, int to, uint64_t flow_hash) const = 0;
  // Whether a flow takes several links of a tier at once, and then its share of each, in place of its route.
  virtual bool spreads_flows() const = 0;
  virtual Uses spread(int from, int to) const = 0;

  // For two leaves or more, in ascending order. A controller lays such trees and deals them over all the roots that
  // would do, whatever the routing.
  virtual AggregationTree aggregation_tree(std::span<const int> leaves) const = 0;
};

// Which of so many cables a flow takes out of the switch that it has reached after `hop` others.
inline int hashed_choice(uint64_t flow_hash, int hop, int64_t cables) {
  return cables == 1 ? 0 : static_cast<int>((scramble(flow_hash + hop) >> 32) * cables >> 32);
}

}  // namespace gradwire
