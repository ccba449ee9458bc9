#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "studies/diagnosis/cause.h"
#include "studies/diagnosis/scenario_change.h"
#include "studies/measurements/run_shape.h"

namespace gradwire {

// One way for a cause to happen.
struct FaultCandidate {
  Cause cause;
  Reconfiguration reconfiguration;
  // Each takes the severity.
  std::function<Degradation(double)> degradation;
  std::function<std::string(double)> description;
  Range severity{1, 1};  // If it is a range, the speed rises with it.
  bool is_rare = false;  // Among the ways for its cause to happen.
};

// The faults that could slow a run of this shape on such a cluster. `nics_found` is how many NICs NCCL says that a
// host has, if it does.
std::vector<FaultCandidate> fault_candidates(const ClusterSpec& spec, const RunShape& shape, const nccl::Settings& nccl,
                                             std::optional<int> nics_found = {});

}  // namespace gradwire
