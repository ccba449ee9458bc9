#include "studies/spread_scan.h"

#include <cmath>
#include <optional>

namespace gradwire {

std::vector<SpreadScan::Flip> find_flips(const std::vector<double>& spreads,
                                         const std::vector<std::vector<double>>& seconds) {
  std::vector<SpreadScan::Flip> flips;
  for (size_t leader = 0; leader < seconds.size(); ++leader) {
    for (size_t rival = 0; rival < seconds.size(); ++rival) {
      const auto lead_at = [&](size_t spread) { return seconds[rival][spread] / seconds[leader][spread] - 1; };
      std::optional<size_t> last_ahead;
      for (size_t spread = 0; spread < spreads.size(); ++spread) {
        if (lead_at(spread) > kTiedShare) last_ahead = spread;
        if (lead_at(spread) >= -kTiedShare || !last_ahead) continue;
        // Where the straight line between the two leads crosses zero.
        const double share = lead_at(*last_ahead) / (lead_at(*last_ahead) - lead_at(spread));
        flips.push_back({std::lerp(spreads[*last_ahead], spreads[spread], share), leader, rival});
        last_ahead.reset();
      }
    }
  }
  return flips;
}

}  // namespace gradwire
