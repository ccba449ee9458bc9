#include "workloads/training/caveats.h"

#include <fmt/core.h>

#include <algorithm>

#include "workloads/training/expert_overlap.h"

namespace gradwire {
namespace {

// How many runs of `size` ranks would fit in an NVLink domain, but lie in several.
int straddling_groups(const std::vector<GpuId>& gpus, int size, int domain) {
  if (size > domain) return 0;
  int count = 0;
  for (auto first = gpus.begin(); gpus.end() - first >= size; first += size) {
    if (std::any_of(first, first + size, [&](GpuId gpu) { return gpu / domain != *first / domain; })) ++count;
  }
  return count;
}

void warn_of_racks(const TrainingRun& run, const Placement& placement, int domain, Warnings& warnings) {
  const int experts = run.layout.ep > 1 ? run.layout.ep * run.layout.expert_tp() : 1;
  for (const auto& [kind, size] : {std::pair{"tensor", run.layout.tp}, {"expert", experts}}) {
    const int count = straddling_groups(placement.gpus, size, domain);
    if (count == 0) continue;
    warnings.push_back(
        {Warning::Code::kFinding,
         fmt::format("{} of the {} {}-parallel groups straddle NVLink domains of {} GPUs, and so use the network; "
                     "take a multiple of {} GPUs from each domain, or set cluster.nvlink_domain to one",
                     count, run.gpus / size, kind, domain, size)});
  }
}

void warn_of_dispatcher(const TrainingRun& run, const Placement& placement, const Cluster& cluster,
                        Warnings& warnings) {
  if (run.software.overlap_experts && !overlaps_experts(run)) {
    warnings.push_back(
        {Warning::Code::kAdjusted,
         fmt::format("training.software.overlap_experts: the experts' transfers are not overlapped, as {}",
                     expert_overlap_obstacle(run).value_or(""))});
  }
  if (run.dispatcher == Dispatcher::kAllToAll) return;
  const NodeSpec& node = cluster.node(cluster.node_of(placement.gpus.front())).spec();
  const bool leaves_node = run.layout.ep * run.layout.expert_tp() > node.gpus;
  if (leaves_node && !can_run_deepep(cluster.spec(), node)) {
    warnings.push_back({Warning::Code::kUnvalidated,
                        "training.software.dispatcher: between nodes, DeepEP and HybridEP need Hopper or later, "
                        "NVLink, and InfiniBand or RoCE; this is timed as a port of them would run"});
  }
  if (run.dispatcher == Dispatcher::kDeepEp && leaves_node && cluster.spec().nvlink_domain > node.gpus) {
    warnings.push_back(
        {Warning::Code::kApproximated,
         "DeepEP cannot use NVLink between nodes, but is simulated as if it could; use the dispatcher hybridep"});
  }
}

}  // namespace

bool can_run_deepep(const ClusterSpec& cluster, const NodeSpec& node) {
  constexpr int kHopper = 90;
  const bool has_verbs = cluster.transport == Transport::kInfiniband || cluster.transport == Transport::kRoce;
  return node.gpu.sm_version >= kHopper && node.interconnect != Interconnect::kPcie && has_verbs;
}

Warnings caveats(const TrainingRun& run, const Placement& placement, const Cluster& cluster) {
  Warnings warnings = idle_stack_keys(run);
  if (run.layout.cp == 1 && run.cp_method != ContextMethod::kRing)
    warnings.push_back({Warning::Code::kNoEffect, "training.cp_method changes nothing while cp is 1"});
  if (run.layout.etp > 0 && expert_count(run.model) == 0)
    warnings.push_back({Warning::Code::kNoEffect, "training.etp changes nothing, as the model has no experts"});
  if (run.layout.ep > 1) warn_of_dispatcher(run, placement, cluster, warnings);
  if (const int domain = cluster.spec().nvlink_domain; domain > 0) warn_of_racks(run, placement, domain, warnings);
  return warnings;
}

}  // namespace gradwire
