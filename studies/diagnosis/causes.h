#pragma once

#include <array>
#include <optional>
#include <vector>

#include "studies/diagnosis/candidate_fit.h"
#include "studies/measurements/evidence.h"

namespace gradwire {

// A run that would tell the two likeliest causes apart.
struct NextTest {
  RunShape shape;
  Bytes size;
  std::array<double, 2> busbw_gbps{};  // GB/s under the first cause, and under the second.
};

struct CauseRanking {
  std::vector<CandidateFit> causes;   // The best candidate of each, the likeliest first.
  Names clues;                        // What the logs say beyond their times.
  std::optional<NextTest> next_test;  // If there are two causes, and a simple run separates them.
};

// Simulates candidate faults and ranks those that explain all these runs.
CauseRanking rank_causes(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec, const Workers& workers);

}  // namespace gradwire
