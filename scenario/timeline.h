#pragma once

#include "scenario/json.h"
#include "workloads/job_runner.h"

namespace gradwire {

// The recorded steps in the Trace Event Format, which Perfetto opens: a process for each simulated rank and a thread
// for each of its streams.
Json timeline_trace(const Job& job, const JobResult& result);

}  // namespace gradwire
