#pragma once

#include <vector>

#include "scenario/json.h"
#include "workloads/training/run.h"

namespace gradwire {

// A way to lay a run out, judged without simulating it.
struct Candidate {
  Layout layout;
  int64_t global_batch = 0;
  double least_step_seconds = 0;
  double spare_bytes = 0;  // Of memory on the fullest GPU; below zero if it does not fit.
};

// The layouts worth trying for a training scenario, fitting or not, by their least step time. Layout keys that the
// scenario gives are kept. Throws InputError, as `simulate` would, if no layout is possible.
std::vector<Candidate> candidate_layouts(const Json& scenario);

// The scenario with the candidate's keys written in.
Json with_layout(Json scenario, const Candidate& candidate);

}  // namespace gradwire
