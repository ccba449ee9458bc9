#pragma once

#include <vector>

#include "scenario/scenario.h"
#include "studies/parallel.h"

namespace gradwire {

// A way to lay a run out, judged without simulating it.
struct LayoutCandidate {
  // Memory is an estimate, so a layout that is offered leaves some free.
  static constexpr double kFullestMemory = 0.95;

  LayoutChoice choice;
  double least_step_seconds = 0;
  double memory_share = 0;  // What the fullest GPU needs, over what it has.
  int launch_gaps = 0;      // Rules of the framework that it breaks.

  // Batches differ a little where the scenario gives none, so layouts are compared by the sample.
  double least_sample_seconds() const { return least_step_seconds / choice.global_batch; }
  bool fits() const { return memory_share <= kFullestMemory; }
};

// The layouts worth trying for a training scenario, fitting or not, by their least time. Layout keys that the
// scenario gives are kept. Those that the framework would not run as simulated are left out, unless no other fits.
// Throws InputError if no layout is possible.
std::vector<LayoutCandidate> candidate_layouts(const Scenario& scenario, const Workers& workers);

// The scenario with that layout, as if the user had given it.
Scenario laid_out(const Scenario& scenario, const LayoutChoice& choice);

}  // namespace gradwire
