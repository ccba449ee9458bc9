#pragma once

#include "topologies/cluster_spec.h"
#include "validate/cases.h"
#include "validate/log_run.h"

namespace gradwire {

// A run of a collective, with its shape settled and as a case on the user's cluster.
struct MeasuredRun {
  Case measured;
  LogRun log;  // With its `op` and `ranks` filled in.
  int nodes = 1;
  Names hosts;  // Empty if the log does not name them all.

  int gpus_per_node() const { return log.ranks / nodes; }
};

// A cluster as its owner describes it, and what was measured on it.
struct Evidence {
  std::shared_ptr<const Json> scenario;  // Without a workload, and with the cluster's `from` copied in.
  ClusterSpec spec;
  std::vector<MeasuredRun> runs;
  std::vector<Case> cases;  // Whatever did not come as a run: kernels, and files of cases.
  Names warnings;
};

// Reads the request's `logs`; `op`, `nodes` and `gpus_per_node`, for logs that do not tell; and the scenario keys
// `cluster`, `nccl`, `engine` and `seed`.
Evidence read_evidence(Fields& request);

// What was understood of a run, for a result.
Json describe_run(const MeasuredRun& run);

}  // namespace gradwire
