#pragma once

#include "workloads/job_runner.h"
#include "workloads/training/placement.h"

namespace gradwire {

struct TimeShare {
  std::string name;
  Duration time;
};

// The critical path by Part, and then the waiting; together they make up the step. Communication counts only as far
// as no kernel ran beside it.
std::vector<TimeShare> breakdown(const TrainingRun& run, const Placement& placement, const JobResult& result);

}  // namespace gradwire
