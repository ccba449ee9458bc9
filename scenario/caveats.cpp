#include "scenario/caveats.h"

#include <algorithm>

namespace gradwire {
namespace {

// Under `packet`, for the engines that only model what it plays.
Warnings keys_without_effect(const PacketOptions& options, const ClusterSpec& spec) {
  using enum Warning::Code;
  Warnings warnings;
  if (options.time_limit != PacketOptions().time_limit)
    warnings.push_back({kNoEffect, "packet.time_limit has no effect unless engine is \"packet\""});
  if (!options.pfc && !is_verbs(spec.transport))
    warnings.push_back({kNoEffect, "packet.pfc has no effect: only RoCE and InfiniBand pause"});
  if (!options.dcqcn && spec.transport != Transport::kRoce)
    warnings.push_back({kNoEffect, "packet.dcqcn has no effect: only RoCE has it"});
  if (options.loss > 0 && !is_verbs(spec.transport) && !is_kernel_tcp(spec.transport))
    warnings.push_back({kNoEffect, "packet.loss has no effect on this transport, whose recovery is not modelled"});
  return warnings;
}

}  // namespace

Warnings engine_caveats(const Scenario& scenario) {
  if (!scenario.packet || scenario.network.engine == EngineKind::kPacket) return {};
  return keys_without_effect(*scenario.packet, scenario.cluster.spec);
}

Warnings cluster_caveats(const ClusterDescription& description, const Cluster& cluster) {
  using enum Warning::Code;
  Warnings warnings;
  const FabricSpec& fabric = cluster.fabric().spec();
  const bool is_one_switch = fabric.kind == FabricKind::kSwitch;
  const FabricParts& parts = cluster.fabric().parts();
  const bool has_uplinks = cluster.node_count() > (fabric.kind == FabricKind::kExplicit ? 1 : fabric.nodes_per_leaf);
  if (!is_one_switch && has_uplinks && fabric.is_contended()) {
    warnings.push_back(
        {kUnvalidated,
         "no published measurement checks hash collisions or oversubscription here; with ECMP, try several seeds"});
  }
  if (fabric.routing == Routing::kSpray && parts.switches > 1) {
    warnings.push_back({kUnvalidated,
                        "no measurement checks spraying. It needs NICs that accept packets out of order; the constants "
                        "fabric.spray.* say how many, and how long queues are"});
  }
  if (description.spec.sites.count > 1) {
    warnings.push_back({kUnvalidated,
                        "no measurement checks a run across sites. The long links are taken to lose nothing, and what "
                        "they carry depends on NCCL_BUFFSIZE and the number of channels"});
  }
  const bool has_pods = parts.cores > 0 || (fabric.kind == FabricKind::kDragonfly && fabric.leaves_per_pod > 0);
  if (!has_pods && (fabric.core_oversubscription != 1 || fabric.core_latency > Duration()))
    warnings.push_back({kNoEffect, "the fabric has no core, so the core's keys have no effect; see leaves_per_pod"});
  if (description.spec.aggregation == Aggregation::kSharp && fabric.uplink_latency + fabric.core_latency > Duration()) {
    warnings.push_back({kAssumed,
                        "SHARP's root is taken to lie at one end of the longest path; a root midway would halve what "
                        "the long cables add"});
  }
  if (description.switchml && description.spec.aggregation != Aggregation::kSwitchml)
    warnings.push_back({kNoEffect, "cluster.switchml has no effect unless cluster.aggregation is \"switchml\""});
  if (is_one_switch && fabric.oversubscription != 1)
    warnings.push_back({kNoEffect, "cluster.fabric.oversubscription has no effect on one switch"});
  const SocketSpec& sockets = description.sockets;
  const bool sets_flows = sockets.flow_rate || !sockets.flow_rates.empty() || sockets.flow_spread != 0 ||
                          sockets.flow_drift != 0 || sockets.loss != 0;
  if (sets_flows && !is_kernel_tcp(description.spec.transport))
    warnings.push_back(
        {kNoEffect, "cluster.socket has no effect unless cluster.transport is \"socket\" or \"fast-socket\""});
  return warnings;
}

Warnings packet_caveats(const Scenario& scenario, const std::vector<PacketCall>& calls) {
  using enum Warning::Code;
  if (calls.empty())
    return {{kNoEffect, "no collective crosses the network, so the packet engine played nothing and times are flow's"}};
  Warnings warnings;
  const bool uses_transport = std::ranges::any_of(
      calls, [](const PacketCall& call) { return call.choice.method.algorithm != nccl::Algorithm::kSwitchMl; });
  const bool is_infiniband = uses_transport && scenario.cluster.spec.transport == Transport::kInfiniband;
  const bool is_roce = uses_transport && scenario.cluster.spec.transport == Transport::kRoce;
  if (is_infiniband) {
    warnings.push_back(
        {kApproximated,
         "the packet engine plays InfiniBand as RoCE with its headers and no DCQCN; PFC stands in for its credits"});
  }
  const PacketOptions options = scenario.packet.value_or(PacketOptions());
  if (!options.pfc && !is_roce && !is_infiniband)
    warnings.push_back({kNoEffect, "packet.pfc has no effect: TCP and SwitchML run without it"});
  if (!options.dcqcn && !is_roce) warnings.push_back({kNoEffect, "packet.dcqcn has no effect: only RoCE has it"});
  return warnings;
}

}  // namespace gradwire
