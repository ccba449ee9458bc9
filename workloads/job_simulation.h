#pragma once

#include "workloads/job_folding.h"
#include "workloads/job_runner.h"

namespace gradwire {

// How many steps a simulation of the job runs.
double steps_in(const Job& job, const FoldedJob& folded);

// Runs every step of every rank that the folding kept.
JobResult simulate_folded(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options);

}  // namespace gradwire
