#include "models/call_warnings.h"

#include <fmt/core.h>

#include "models/nccl/reduction_tree.h"

namespace gradwire {
namespace {

// No queue can grow longer than its link is busy, and switches mark or drop only from about here.
constexpr double kLeastQueueSeconds = 200e-6;

}  // namespace

Warnings warnings_of_aggregation(const KernelPlan& plan) {
  const ClusterSpec& spec = plan.hardware.cluster.spec();
  const Op op = plan.call.op;
  if (spec.aggregation == Aggregation::kNone || plan.comm().nodes() < 2 || op == Op::kSend) return {};
  Warnings warnings;
  const bool is_sharp = spec.aggregation == Aggregation::kSharp;
  if (is_sharp && spec.transport != Transport::kInfiniband) {
    warnings.push_back({Warning::Code::kUnvalidated,
                        fmt::format("SHARP exists only on InfiniBand; on {} this is a switch that nobody sells",
                                    name_of(spec.transport))});
  }
  if (op != Op::kAllReduce) {
    warnings.push_back({Warning::Code::kAdjusted, fmt::format("{} all_reduce only: {} falls back to {}",
                                                              is_sharp ? "SHARP is modelled for" : "SwitchML serves",
                                                              name_of(op), name_of(spec.transport))});
  } else if (plan.choice.method.algorithm == nccl::Algorithm::kSwitchMl) {
    append(warnings, nccl::switchml_of(plan.hardware, plan.comm()).warnings());
    if (plan.choice.widening > 1) {
      warnings.push_back(
          {Warning::Code::kFinding,
           fmt::format("SwitchML sends each {}-bit value as a 32-bit integer, which is {} times the bytes",
                       8 * plan.call.value_bytes, plan.choice.widening)});
    }
  } else if (!is_sharp) {
    warnings.push_back({Warning::Code::kNoEffect,
                        "NCCL_ALGO, NCCL_PROTO or NCCL_COLLNET_ENABLE rules out CollNet, so SwitchML is not used"});
  }
  return warnings;
}

std::optional<Warning> warning_of_queues(const KernelPlan& plan, FullestLink fullest) {
  const Cluster& cluster = plan.hardware.cluster;
  const nccl::Algorithm algorithm = plan.choice.method.algorithm;
  const int nodes = plan.comm().nodes();
  const auto [link, busy] = fullest;
  const Transport transport = cluster.spec().transport;
  const bool is_lossless = is_verbs(transport);
  if (nodes < 2 || in_seconds(busy) < kLeastQueueSeconds || !(is_lossless || is_kernel_tcp(transport)))
    return std::nullopt;
  const LinkKind kind = cluster.kind(link);
  const bool is_narrow =
      kind == LinkKind::kFabric || (kind == LinkKind::kNic && cluster.capacity(link) < cluster.nominal_capacity(link));
  // A tree's parents hear from three peers at once, which costs only where senders slow down or lose packets for it.
  const bool is_tree = (algorithm == nccl::Algorithm::kTree || algorithm == nccl::Algorithm::kNvlsTree) &&
                       transport != Transport::kInfiniband;
  const bool is_incast = (plan.call.op == Op::kAllToAll || is_tree) && nodes > 2 && kind == LinkKind::kNic;
  if (!is_narrow && !is_incast) return std::nullopt;
  const char* const on_rdma = transport == Transport::kRoce ? "PFC pauses and DCQCN" : "pauses, like PFC's,";
  return Warning{
      Warning::Code::kApproximated,
      fmt::format(
          "{}. This engine has no queues, so it misses what {} then cost; check a small case with --set engine=packet",
          is_narrow ? "senders outrun a link of the fabric (incast)" : "several senders meet at a port (incast)",
          is_lossless ? on_rdma : "drops and TCP's timeouts")};
}

}  // namespace gradwire
