#include "models/find_bottleneck.h"

#include <algorithm>

#include "models/nccl/reduction_tree.h"

namespace gradwire {
namespace {

// A faster PCIe link would gain little if its port is nearly as full, so that is named too.
std::optional<ResourceId> port_close_behind(const Cluster& cluster, const Uses& uses, ResourceId fullest) {
  if (cluster.kind(fullest) != LinkKind::kPcie) return {};
  const auto load = [&](const Use& use) { return use.coefficient / cluster.capacity(use.resource).count(); };
  const double most = load(*std::ranges::find(uses, fullest, &Use::resource));
  const auto port = std::ranges::find_if(
      uses, [&](const Use& use) { return cluster.kind(use.resource) == LinkKind::kNic && load(use) > 0.95 * most; });
  return port == uses.end() ? std::nullopt : std::optional(port->resource);
}

// What sets the rate of a connection that no link slows.
Bottleneck::Kind connection_limit(const KernelPlan& plan) {
  if (plan.choice.method.algorithm == nccl::Algorithm::kSwitchMl)
    return nccl::switchml_of(plan.hardware, plan.comm()).limit();
  const bool is_tcp = plan.comm().nodes() > 1 && is_kernel_tcp(plan.hardware.cluster.spec().transport);
  return is_tcp ? Bottleneck::Kind::kTcpFlows : Bottleneck::Kind::kConnectionRate;
}

}  // namespace

Bottleneck find_bottleneck(Engine& engine, const KernelPlan& plan, const Cost& cost) {
  using enum Bottleneck::Kind;
  if (cost.congestion > cost.time / 3) return {cost.congestion_kind};
  const Duration time = cost.time - cost.congestion;
  if (time - (cost.time - cost.delay) / cost.crowding >= time / 2) return {kLatency};
  const Cluster& cluster = plan.hardware.cluster;
  const auto [link, link_bound] = cost.link_loads->fullest(cluster, cost.work);
  const std::optional<ClosedForm> formula = engine.bounds(plan);
  if (!formula) return link_bound > time / 2 ? Bottleneck{kLink, link} : Bottleneck{kThreadBlocks};

  // The formula knows no queues, so they are to blame only where it falls well short.
  if (plan.start_up + formula->time < time * 0.9) {
    if (const std::optional<Bottleneck::Kind> congestion = engine.congestion(plan)) return {*congestion};
  }
  const Duration longest =
      std::max({link_bound, formula->blocks_bound, formula->connection_bound, formula->window_bound});
  // A pipeline that spends most of its time filling is held back by its hops, however fast each is.
  if (longest < time * 0.4) return {kLatency};
  if (link_bound >= longest * 0.9) return {kLink, link, port_close_behind(cluster, cost.link_loads->uses, link)};
  if (formula->window_bound == longest) return {kWindow};
  if (formula->blocks_bound == longest) return {kThreadBlocks};
  return {connection_limit(plan)};
}

}  // namespace gradwire
