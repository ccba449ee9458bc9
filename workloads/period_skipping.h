#pragma once

#include <optional>

#include "workloads/job_folding.h"
#include "workloads/job_runner.h"

namespace gradwire {

// Runs a job that differs from the folded `job` only in having fewer periods. Empty if it numbers its calls otherwise.
std::optional<JobResult> run_shortened(const Job& job, const Job& shorter, const FoldedJob& folded, Network& network,
                                       bool free_network);

// A job's result, extrapolated from three runs with few of its periods. Empty if the job is short, or if those runs
// show that its pace has not settled.
std::optional<JobResult> run_skipping_periods(const Job& job, const FoldedJob& folded, Network& network,
                                              bool free_network);

}  // namespace gradwire
