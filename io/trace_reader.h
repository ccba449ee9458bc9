#pragma once

#include "io/fields.h"
#include "scenario/scenario.h"

namespace gradwire {

// Reads a `trace` object and its files. That comes before the cluster, whose size may follow from it.
TraceWorkload read_trace_workload(Fields& fields);

// How many GPUs a cluster needs to hold the job, those that it leaves idle included.
int gpus_to_hold(const TraceWorkload& trace, const Json& cluster);

}  // namespace gradwire
