#pragma once

#include <optional>
#include <string>

#include "io/import/log_run.h"
#include "models/collective.h"

namespace gradwire {

// What a run of a collective was, which a log often tells only by its figures.
struct RunShape {
  Op op = Op::kAllReduce;
  int ranks = 0;
  int nodes = 1;

  int gpus_per_node() const { return ranks / nodes; }
  auto operator<=>(const RunShape&) const = default;
};

// What the user says, for a log that does not.
struct ShapeHints {
  std::optional<Op> op;
  int nodes = 0;  // 0 if not said, as are the next two.
  int gpus_per_node = 0;
  int cluster_nodes = 0;
  int cluster_gpus = 0;  // In one node.
};

// The collectives that a log may be of, in the order of Op.
Names simulated_ops();

// Each throws InputError, naming the flag that would settle it, if the log and the hints leave it open.
Op infer_op(const LogRun& log, const ShapeHints& hints, const std::string& path);
int infer_ranks(const LogRun& log, Op op, const ShapeHints& hints);
int infer_nodes(int ranks, const ShapeHints& hints);

// In the order of their ranks. Empty unless the log lists every rank, on hosts that could hold them.
Names hosts_of(const LogRun& log, int ranks, const ShapeHints& hints);

}  // namespace gradwire
