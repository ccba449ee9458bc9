#include "models/call_warnings.h"

#include <fmt/core.h>

#include "models/nccl/reduction_tree.h"

namespace gradwire {
namespace {

// No queue can grow longer than its link is busy, and switches mark or drop only from about here.
constexpr double kLeastQueueSeconds = 200e-6;

Warnings warnings_of_sharp(const KernelPlan& plan) {
  const Op op = plan.call.op;
  if (op == Op::kAllReduce) return {};
  if (plan.choice.method.algorithm == nccl::Algorithm::kCollNetDirect)
    return {{Warning::Code::kUnvalidated, fmt::format("{} through SHARP has not been validated", name_of(op))}};
  if (op == Op::kAllGather || op == Op::kReduceScatter) {
    return {{Warning::Code::kAdjusted, fmt::format("SHARP saves {} only latency, and NCCL runs some or all of those "
                                                   "calls without it here",
                                                   name_of(op))}};
  }
  return {{Warning::Code::kAdjusted, fmt::format("SHARP does not serve {}, which falls back to {}", name_of(op),
                                                 name_of(plan.hardware.cluster.spec().transport))}};
}

Warnings warnings_of_switchml(const KernelPlan& plan) {
  const Call call = plan.call;
  const std::string_view transport = name_of(plan.hardware.cluster.spec().transport);
  if (call.op != Op::kAllReduce) {
    return {{Warning::Code::kAdjusted,
             fmt::format("SwitchML serves all_reduce only: {} falls back to {}", name_of(call.op), transport)}};
  }
  if (!switchml_serves(call)) {
    return {{Warning::Code::kAdjusted,
             fmt::format("SwitchML sums only float32 and int32: all_reduce of {}-bit values falls back to {}",
                         8 * call.value_bytes, transport)}};
  }
  if (plan.choice.method.algorithm != nccl::Algorithm::kSwitchMl) {
    return {{Warning::Code::kNoEffect,
             "NCCL_ALGO, NCCL_PROTO or NCCL_COLLNET_ENABLE rules out CollNet, so SwitchML is not used"}};
  }
  Warnings warnings = nccl::switchml_of(plan.hardware, plan.comm()).warnings();
  if (plan.choice.widening > 1) {
    warnings.push_back({Warning::Code::kAssumed,
                        fmt::format("SwitchML sums only 32-bit values, so the job is taken to cast its {}-bit tensors "
                                    "to float32, which is {} times the bytes; without that cast NCCL falls back to {}",
                                    8 * call.value_bytes, plan.choice.widening, transport)});
  }
  return warnings;
}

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
  append(warnings, is_sharp ? warnings_of_sharp(plan) : warnings_of_switchml(plan));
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
  const char* const modelled = transport == Transport::kRoce ? "what PFC and DCQCN cost at the fullest link"
                               : is_lossless                 ? "pauses, like PFC's, as keeping the fullest link busy"
                                                             : "what drops and TCP's timeouts cost at the fullest link";
  return Warning{
      Warning::Code::kApproximated,
      fmt::format(
          "{}. This engine models {}, but not how queues spread, or grow between collectives; check a small "
          "case with --set engine=packet",
          is_narrow ? "senders outrun a link of the fabric (incast)" : "several senders meet at a port (incast)",
          modelled)};
}

}  // namespace gradwire
