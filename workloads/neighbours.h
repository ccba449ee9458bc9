#pragma once

#include <vector>

#include "models/network.h"
#include "workloads/job.h"

namespace gradwire {

// How long one pass of jobs[subject] takes while the others, on other GPUs of the same fabric, repeat theirs.
// `alone` holds each job's time by itself.
Duration time_among_neighbours(const std::vector<Job>& jobs, const std::vector<Duration>& alone, size_t subject,
                               Network& network);

}  // namespace gradwire
