#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sim/resource.h"
#include "sim/units.h"

namespace gradwire {

// A fabric given switch by switch.
struct SwitchList {
  struct Cable {
    int from = 0;
    int to = 0;
    Rate rate;  // Each way.
    Duration latency;
  };

  std::vector<std::string> names;
  std::vector<Cable> cables;
  std::vector<std::vector<int>> switch_of_port;  // By node, then by NIC.
};

inline constexpr int kMostSwitches = 8192;
inline constexpr int kMostCables = 500'000;

// Routes over the paths with the fewest hops. Cable i is links 2i, from `from` to `to`, and 2i + 1, the way back.
class SwitchGraph {
 public:
  explicit SwitchGraph(SwitchList list);

  const SwitchList& list() const { return list_; }
  std::string name(ResourceId link) const;

  // These throw InputError if no path of at most kMostHops joins the two switches.
  int hops(int from, int to) const;
  // Every switch on the way hashes the flow onto one cable.
  std::vector<ResourceId> hashed_path(int from, int to, uint64_t flow_hash) const;
  // Every switch on the way shares the flow among its cables by their rates.
  Uses spread(int from, int to) const;
  Duration latency(int from, int to) const;

  static constexpr int kMostHops = 9;

 private:
  struct Exit {
    ResourceId link;
    int neighbour;
  };

  std::vector<uint8_t> distances_to(int target) const;
  std::vector<Exit> exits_towards(int from, int to) const;

  SwitchList list_;
  std::vector<std::vector<Exit>> exits_;
  mutable std::vector<std::vector<uint8_t>> distances_;  // By target; worked out when first asked for.
};

}  // namespace gradwire
