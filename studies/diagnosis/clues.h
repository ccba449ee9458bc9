#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "studies/diagnosis/cause.h"
#include "studies/measurements/evidence.h"

namespace gradwire {

// Costs are minus the logarithm of a probability. This one is for what makes a cause more or less likely.
inline constexpr double kHintCost = 3;

// What the logs say beyond their times. What NCCL or the probe states outweighs the shape of any curve.
struct Clues {
  std::set<Cause> proven;
  std::set<Cause> ruled_out;
  std::map<Cause, double> costs;
  std::optional<int> nics;  // That NCCL found on the host with fewest, if that is too few.
  Names sentences;

  // A sentence counts once, however many runs it is true of.
  void hint(const std::string& sentence, const std::vector<Cause>& causes, double cost);
  void prove(const std::string& sentence, Cause cause);
  void rule_out(const std::string& sentence, Cause cause);

  bool allows(Cause cause) const { return proven.contains(cause) || !ruled_out.contains(cause); }
};

Clues clues_in(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec);

// Whether NCCL, left to itself, would use GPUDirect on no NIC of such a node.
bool needs_gpu_direct_setting(const ClusterSpec& spec);

}  // namespace gradwire
