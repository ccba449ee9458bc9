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
};

// A candidate at the severity that explains some runs best.
struct CandidateFit {
  Cause cause;
  ScenarioChange change;
  std::string description;
  double misfit = 0;  // The weighted mean error of the logarithms of the times.
  double cost = 0;    // Minus the logarithm of its likelihood times its prior.
};

// Empty if the candidate is far from the runs at every severity, or the cluster cannot have it.
std::optional<CandidateFit> fit_candidate(const FaultCandidate& candidate, const std::vector<ObservedRun>& runs);

double misfit_without_fault(const std::vector<ObservedRun>& runs);

}  // namespace gradwire
