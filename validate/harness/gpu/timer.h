#pragma once

#include <functional>

#include "gpu/handles.h"
#include "host/statistics.h"

namespace probe {

// Queues the nth of a series of calls, so that each can use other memory than the one before.
using Work = std::function<void(int)>;

// The GPU's time for `calls` calls queued back to back, divided by their number.
double seconds_per_call(const Work& work, int calls, cudaStream_t stream);

// A series of calls captured as a CUDA graph, so that timing it shows the GPU and not the host's launch rate.
class Replay {
 public:
  Replay(const Work& work, cudaStream_t stream);

  // Seconds for one call, over about `duration_s`.
  double sample(double duration_s) const;
  // Runs for about `duration_s`. The first half is not timed: it lets the clock settle under the power limit.
  Timing sustained(double duration_s) const;

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
  int calls_ = 0;
  double graph_s_ = 0;
};

}  // namespace probe
