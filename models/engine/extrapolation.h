#pragma once

#include <optional>

#include "models/engine/shortcuts.h"
#include "models/engine/wiring.h"

namespace gradwire {

class Memo;

struct Extrapolation {
  Duration time;
  bool skipped_periods = false;  // Otherwise all of it was played.
};

// The loop that makes a call long: a ring's steps, a pipeline's rounds, or else the slices of its only chunks.
struct MainLoop {
  int64_t iterations = 0;
  int64_t settled = 0;  // An even number, after which each further one adds the same time unless something is random.
};
MainLoop main_loop(const Wiring& wiring, const Chunking& chunking);
void set_main_loop(Wiring& wiring, Chunking& chunking, int64_t iterations);

// One for a wiring's signature and a chunking together.
uint64_t with_chunking(uint64_t signature, const Chunking& chunking);

// The time of a collective that has its links to itself, from playing as little of it as the shortcuts allow.
// Empty if that is still too much, and the closed form should be used. A sweep's large sizes differ only in how many
// rounds they skip, so a `memo` keeps what is played, under the wiring's `signature`.
std::optional<Extrapolation> play_and_extrapolate(const Wiring& wiring, const Chunking& chunking,
                                                  const Shortcuts& shortcuts, Memo* memo, uint64_t signature);

}  // namespace gradwire
