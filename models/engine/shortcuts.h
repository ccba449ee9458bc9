#pragma once

namespace gradwire {

// What makes the `flow` engine fast. With all of them off it plays a lone collective as `chunk` does.
struct Shortcuts {
  bool fold = true;          // Exact: of ranks, channels and links that are alike, simulate one.
  bool memoise = true;       // Exact: collectives with the same wiring and chunking take the same time.
  bool skip_periods = true;  // Within 3%: play a long collective until its pace is steady, and extend that.
  bool closed_form = true;   // Use formulas where even that would take long.
  bool lockstep = true;  // Within 2%: in a large, uneven job, a tensor-parallel group goes at its slowest rank's pace.
  bool screen = true;    // A study tries its many candidates in a quicker way first, and simulates the best in full.
  // The most slices of one collective that are played before a closed form is used. This is about a tenth of a second.
  double most_slices = 400'000;
};

}  // namespace gradwire
