#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "models/engine/packet_options.h"
#include "models/network.h"
#include "scenario/cluster_description.h"
#include "scenario/costs.h"
#include "scenario/range.h"
#include "sim/error.h"
#include "sim/warning.h"
#include "workloads/trace.h"
#include "workloads/training/run.h"

namespace gradwire {

// What nccl-tests runs: one operation at several sizes, on the first nodes of its placement.
struct CollectiveWorkload {
  Op op = Op::kAllReduce;
  std::vector<Bytes> sizes;
  std::string datatype = "float";
  int element_bytes = 4;
  int nodes = 1;
  int gpus_per_node = 1;
  int gpus_per_process = 1;
};

// The keys of `training` that a search for a layout may set.
enum class LayoutKey {
  kGlobalBatch,
  kMicroBatch,
  kTp,
  kPp,
  kVpp,
  kCp,
  kEp,
  kSharding,
  kRecompute,
  kSequenceParallel,
  kShardGroup,
  kEtp,
  kAcrossSites,
};

// Their values.
struct LayoutChoice {
  Layout layout;
  int64_t global_batch = 0;

  bool operator==(const LayoutChoice&) const = default;
};

struct TrainingWorkload {
  std::optional<std::string> model_name;  // Empty for a model that is given by its shape.
  Framework framework = Framework::kMegatron;
  TrainingRun run;
  RunTerms terms;
  std::set<LayoutKey> given;  // By the user, so a search keeps them.
  // The default batch, before it was rounded up to divide among the replicas; and whether it is the model's own.
  int64_t usual_batch = 0;
  bool batch_is_published = false;
  bool counts_tokens = true;  // Otherwise samples, which have no length.
  Warnings warnings;          // From reading it.
  // Why the layout is impossible as it stands. Only a scenario that is read for a search can have one.
  std::optional<InputError::Parts> layout_error;

  LayoutChoice layout_choice() const { return {run.layout, run.global_batch}; }
};

struct TraceWorkload {
  std::shared_ptr<const std::vector<RankTrace>> traces;  // One, or one for each rank in order.
  int gpus = 0;
  int gpus_per_node = 0;  // 0 for all that a node has.
  int steps = 1;
  bool keeps_recorded_times = false;
};

// One of several jobs that share a fabric.
struct Tenant {
  std::string name;
  std::vector<int> nodes;
  std::variant<CollectiveWorkload, TrainingWorkload> workload;
  int traffic_class = 0;  // See Rank.
};

using Workload = std::variant<CollectiveWorkload, TrainingWorkload, TraceWorkload, std::vector<Tenant>>;

struct ValidatedErrors;

// The input with all its defaults, which a result repeats. Only io/ can look inside.
struct ResolvedDocument;

// All that one simulation depends on, checked and with every default filled in.
struct Scenario {
  ClusterDescription cluster;
  NetworkOptions network;  // Its sockets, SwitchML and packet engine are set from the other members.
  std::optional<PacketOptions> packet;
  std::vector<int> nodes;  // Of the cluster, in the order in which ranks fill them.
  Workload workload;
  std::shared_ptr<const ValidatedErrors> errors;
  std::shared_ptr<const ResolvedDocument> document;

  // A copy to change. It has no document, since that would no longer be true.
  Scenario editable() const {
    Scenario copy = *this;
    copy.document.reset();
    return copy;
  }

  // Each needs a workload of its kind.
  const CollectiveWorkload& collective() const { return std::get<CollectiveWorkload>(workload); }
  CollectiveWorkload& collective() { return std::get<CollectiveWorkload>(workload); }
  const TrainingWorkload& training() const { return std::get<TrainingWorkload>(workload); }
  TrainingWorkload& training() { return std::get<TrainingWorkload>(workload); }
  const TraceWorkload& trace() const { return std::get<TraceWorkload>(workload); }
  const std::vector<Tenant>& tenants() const { return std::get<std::vector<Tenant>>(workload); }
  template <class Kind>
  bool has() const {
    return std::holds_alternative<Kind>(workload);
  }
};

}  // namespace gradwire
