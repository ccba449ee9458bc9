#pragma once

#include "workloads/job.h"

namespace gradwire {

// The job with `factor` times the bytes in every collective that leaves an NVLink domain. It shows what an error of
// that size in the network's bandwidth would do to the job.
Job with_scaled_transfers(Job job, double factor, const Cluster& cluster);

}  // namespace gradwire
