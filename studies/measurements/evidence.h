#pragma once

#include "io/import/cases.h"
#include "io/import/log_run.h"
#include "sim/error.h"
#include "studies/measurements/run_shape.h"
#include "topologies/cluster_spec.h"

namespace gradwire {

// A run of a collective, with its shape settled and as a case on the user's cluster.
struct MeasuredRun {
  Case measured;
  LogRun log;
  RunShape shape;
  Names hosts;  // Empty if the log does not name them all.
};

// A cluster as its owner describes it, and what was measured on it.
struct Evidence {
  std::shared_ptr<const Json> scenario;  // As written, without a workload, and with the cluster's `from` copied in.
  ClusterSpec spec;
  std::vector<MeasuredRun> runs;
  std::vector<Case> cases;  // Whatever did not come as a run: kernels, and files of cases.
  Warnings warnings;
};

// What is said of a run that is left out for this reason.
Warning passed_over(const InputError& reason);

// Reads the request's `logs`; `op`, `nodes` and `gpus_per_node`, for logs that do not tell; and the scenario keys
// `cluster`, `nccl`, `engine`, `seed` and `shortcuts`. A run that cannot be used is passed over with a warning, unless
// that leaves nothing.
Evidence read_evidence(Fields& request);

}  // namespace gradwire
