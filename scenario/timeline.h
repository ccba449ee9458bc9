#pragma once

#include <string>
#include <vector>

#include "workloads/job_runner.h"

namespace gradwire {

// What the simulated ranks did, and when.
struct Timeline {
  struct Span {
    int rank = 0;
    int stream = 0;                           // 0 is the main one.
    int part = 0;                             // Index into `parts`.
    Step::Phase phase = Step::Phase::kOther;  // Set only for the kernels of a pass.
    std::string name;
    Duration start;
    Duration end;

    // Cut to whole nanoseconds, so that rounding cannot make neighbours overlap.
    double start_us() const { return nanoseconds_in(start) / 1e3; }
    double length_us() const { return (nanoseconds_in(end) - nanoseconds_in(start)) / 1e3; }
    static int64_t nanoseconds_in(Duration time) { return time.count() / 1000; }
  };

  std::vector<std::string> parts;
  std::vector<Span> spans;
};

// Of each `block` consecutive ranks it keeps one. The job must have been run with its timeline recorded.
Timeline timeline_of(const Job& job, const JobResult& result, int block = 1);

}  // namespace gradwire
