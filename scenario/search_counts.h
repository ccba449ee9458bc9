#pragma once

#include <algorithm>
#include <cstddef>

namespace gradwire {

// How far a search for a layout went.
struct SearchCounts {
  size_t candidates = 0;
  size_t fitting = 0;
  size_t simulated = 0;
  bool is_exhaustive = true;  // Bounds ruled out all that were not simulated.
  // Shares of the best time that a layout which was not simulated could still save: by its lower bound, which is
  // certain, and by an optimistic estimate from the simulated layouts nearest to it.
  double most_left = 0;
  double likely_left = 0;

  // For a study that makes several searches.
  void add(const SearchCounts& other) {
    candidates += other.candidates;
    fitting += other.fitting;
    simulated += other.simulated;
    is_exhaustive = is_exhaustive && other.is_exhaustive;
    most_left = std::max(most_left, other.most_left);
    likely_left = std::max(likely_left, other.likely_left);
  }
};

}  // namespace gradwire
