#pragma once

#include <vector>

#include "scenario/context.h"
#include "scenario/fields.h"
#include "workloads/trace.h"

namespace gradwire {

// A scenario's `trace`, with its files read. That comes before the cluster, whose size may follow from it.
struct TraceSection {
  std::vector<RankTrace> traces;  // One, or one for each rank in order.
  int gpus = 0;
  int gpus_per_node = 0;  // 0 for all that a node has.
  int steps = 1;
  bool keeps_recorded_times = false;
};

TraceSection read_trace_section(Fields& fields);

// How many GPUs a cluster needs to hold the job, those that it leaves idle included.
int gpus_to_hold(const TraceSection& section, const Json& cluster);

// Adds `trace` and `folding` to the result, and `links` if they are asked for.
void report_trace(const TraceSection& section, const Context& context, Json& result);

}  // namespace gradwire
