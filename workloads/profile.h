#pragma once

#include <cstdint>
#include <vector>

#include "workloads/trace.h"

namespace gradwire {

// What a profiler saw of one rank: when things happened, but not why. Times are in microseconds.
struct Profile {
  struct Interval {
    double start = 0;
    double end = 0;
  };
  // A kernel, copy or fill.
  struct GpuEvent : Interval {
    int stream = 0;            // Counted from zero.
    int64_t correlation = -1;  // That of the call that launched it.
    bool copies_to_host = false;
    std::optional<TraceCall> call;
    bool host_may_poll = false;  // As for DeepEP's counts of tokens: in memory, with no call to CUDA.
  };
  // A call to CUDA. Correlations rise in the order of the calls.
  struct HostCall : Interval {
    enum class Kind { kOther, kStreamWait, kStreamSync, kEventSync, kDeviceSync };

    Kind kind = Kind::kOther;
    int thread = 0;
    int64_t correlation = -1;
  };
  // The host's work to start a collective.
  struct Enqueue : Interval {
    int thread = 0;
    std::optional<TraceCall> call;
  };
  // What a wait was for, where that was recorded: the work of `on_stream` up to the call `on_correlation`.
  struct Wait {
    int64_t correlation = -1;
    int stream = -1;  // The stream that waits, or -1 for the host.
    int on_stream = 0;
    int64_t on_correlation = -1;
  };

  Interval span;
  double host_end = 0;  // Of the last event on the host.
  int streams = 0;
  std::vector<GpuEvent> gpu_events;
  std::vector<HostCall> host_calls;
  std::vector<Enqueue> enqueues;
  std::vector<Wait> waits;
  std::vector<double> step_starts;
  std::vector<double> optimizer_starts;
};

// Fills in the trace's operations, steps and span. An operation keeps its own time, but not the time that it spent
// waiting: that follows from the dependencies, which docs/traces.md describes.
void derive_operations(Profile profile, RankTrace& trace);

}  // namespace gradwire
