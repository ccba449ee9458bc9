#pragma once

#include "scenario/json.h"
#include "workloads/job_runner.h"

namespace gradwire {

// The recorded steps in the Trace Event Format, which Perfetto opens: a process for each simulated rank and a thread
// for each of its streams. Of each `block` consecutive ranks it shows one.
Json timeline_trace(const Job& job, const JobResult& result, int block = 1);

}  // namespace gradwire
