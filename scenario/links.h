#pragma once

#include <string>

#include "scenario/json.h"
#include "workloads/job_runner.h"

namespace gradwire {

// The result's `links`: every link that carried anything, with its bytes (headers included) and its utilisation.
Json link_table(const std::vector<double>& link_bytes, Duration time, const Cluster& cluster);

// The link that was full for the longest, as in "node 3 NIC 0 out (62% busy)"; "none" if none carried anything.
std::string busiest_link(const JobResult& result, const Cluster& cluster);

// What all NICs sent, headers included.
double fabric_bytes(const std::vector<double>& link_bytes, const Cluster& cluster);

}  // namespace gradwire
