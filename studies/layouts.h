#pragma once

#include <vector>

#include "scenario/json.h"
#include "studies/parallel.h"
#include "workloads/training/run.h"

namespace gradwire {

// A way to lay a run out, judged without simulating it.
struct LayoutCandidate {
  // Memory is an estimate, so a layout that is offered leaves some free.
  static constexpr double kFullestMemory = 0.95;

  Layout layout;
  int64_t global_batch = 0;
  double least_step_seconds = 0;
  double memory_share = 0;  // What the fullest GPU needs, over what it has.

  // Batches differ a little where the scenario gives none, so layouts are compared by the sample.
  double least_sample_seconds() const { return least_step_seconds / global_batch; }
  bool fits() const { return memory_share <= kFullestMemory; }
};

// The layouts worth trying for a training scenario, fitting or not, by their least time. Layout keys that the
// scenario gives are kept. Throws InputError, as `simulate` would, if no layout is possible.
std::vector<LayoutCandidate> candidate_layouts(const Json& scenario, const Workers& workers);

// The candidate as keys of `training`.
Json layout_keys(const LayoutCandidate& candidate);

}  // namespace gradwire
