#pragma once

#include <map>
#include <vector>

#include "studies/diagnosis/cause.h"
#include "studies/measurements/evidence.h"

namespace gradwire {

// Costs are minus the logarithm of a probability. These are for what NCCL's own lines, or the probe's, say, and for
// what only makes a cause more or less likely.
inline constexpr double kProofCost = 12;
inline constexpr double kHintCost = 3;

// What the logs say beyond their times, as changes to each cause's cost.
struct Clues {
  std::map<Cause, double> costs;
  Names sentences;

  // A sentence counts once, however many runs it is true of.
  void add(const std::string& sentence, const std::vector<Cause>& causes, double cost);
};

Clues clues_in(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec);

// Whether NCCL, left to itself, would use GPUDirect on no NIC of such a node.
bool needs_gpu_direct_setting(const ClusterSpec& spec);

}  // namespace gradwire
