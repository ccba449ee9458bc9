#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "studies/diagnosis/candidates.h"

namespace gradwire {

// A run of a collective, and its scenario as read.
struct ObservedRun {
  Case measured;
  Scenario scenario;
  Memo* memo = nullptr;
};

// A candidate at the severity that explains some runs best.
struct CandidateFit {
  Cause cause;
  ScenarioChange change;
  std::string description;
  double misfit = 0;  // The weighted mean error of the logarithms of the times.
  double cost = 0;    // Minus the logarithm of its likelihood times its prior.
  double severity = 1;
  bool is_estimate = false;  // Only screened so far.
};

// Empty if the cluster cannot have the candidate, or if it is far from the runs at every severity and not proven.
// With `screens`, closed forms stand in for all but the shortest simulations.
std::optional<CandidateFit> fit_candidate(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs,
                                          bool is_proven, bool screens);

// The fit of a screened candidate from full simulations. Only the way to its severity still goes by closed forms.
CandidateFit confirmed(const CandidateFit& estimate, const FaultCandidate& candidate,
                       const std::vector<ObservedRun>& runs);

double misfit_without_fault(const std::vector<ObservedRun>& runs);

}  // namespace gradwire
