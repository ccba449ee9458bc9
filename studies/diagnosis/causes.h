#pragma once

#include <array>
#include <optional>
#include <vector>

#include "studies/diagnosis/candidate_fit.h"
#include "studies/diagnosis/clues.h"
#include "studies/measurements/evidence.h"

namespace gradwire {

// A run that would tell the likeliest cause from another.
struct NextTest {
  RunShape shape;
  Bytes size;
  std::array<double, 2> busbw_gbps{};  // GB/s under the first cause, and under the other.
  Cause other{};
};

struct CauseRanking {
  std::vector<CandidateFit> causes;  // The best candidate of each, the likeliest first.
  // If no fault comes near the runs' times, the one that comes nearest. `causes` then holds only what the logs state.
  std::optional<CandidateFit> poor_fit;
  Names clues;                        // What the logs say beyond their times.
  std::optional<NextTest> next_test;  // If a simple run separates the first cause from one of the next.
  bool was_screened = false;          // The faults that are not listed may have been judged by closed forms alone.
};

// Simulates candidate faults and ranks those that explain all these runs.
CauseRanking rank_causes(const std::vector<MeasuredRun>& runs, const Clues& clues, const ClusterSpec& spec,
                         const Workers& workers);

}  // namespace gradwire
