#pragma once

#include <span>
#include <vector>

#include "sim/task_graph.h"
#include "workloads/program.h"

namespace gradwire {

// As in JobResult.
struct CriticalPath {
  std::vector<Duration> parts;
  Duration waiting;
};

// Breaks down the chain of tasks that ends in `last`. The graph has been run, and `programs` holds each actor's.
CriticalPath critical_path(const TaskGraph& graph, std::span<const Program* const> programs, TaskId last, size_t parts);

}  // namespace gradwire
