#pragma once

#include <string>
#include <vector>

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

}  // namespace gradwire
