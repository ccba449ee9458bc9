#pragma once

#include <optional>

#include "models/engine/shortcuts.h"
#include "models/engine/wiring.h"

namespace gradwire {

struct Extrapolation {
  Duration time;
  bool skipped_periods = false;  // Otherwise all of it was played.
};

// The time of a collective that has its links to itself, from playing as little of it as the shortcuts allow.
// Empty if that is still too much, and the closed form should be used.
std::optional<Extrapolation> play_and_extrapolate(const Wiring& wiring, const Chunking& chunking,
                                                  const Shortcuts& shortcuts);

}  // namespace gradwire
