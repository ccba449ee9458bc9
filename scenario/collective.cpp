#include "scenario/collective.h"

#include <algorithm>

#include "scenario/intervals.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::vector<CollectivePoint::Alternative> alternatives(const CollectiveSweep& sweep, Bytes size, Network& network,
                                                       Group& group) {
  std::vector<CollectivePoint::Alternative> all;
  for (const Candidate& candidate : network.candidates(group, sweep.call(size))) {
    const SweepPoint point = run_point(sweep, size, network, group, candidate.method);
    all.push_back({point.cost.choice, candidate.tuner_estimate_us, point.time});
  }
  return all;
}

}  // namespace

CollectiveSweep sweep_of(const CollectiveWorkload& collective, const Context& context) {
  precondition(collective.nodes <= std::ssize(context.nodes), "a collective is placed on enough nodes");
  const std::vector<int> nodes(context.nodes.begin(), context.nodes.begin() + collective.nodes);
  return {collective.op, collective.sizes, gpus_on(context.cluster, nodes, collective.gpus_per_node, kMostGpus),
          collective.gpus_per_process, collective.element_bytes};
}

CollectiveResult simulate_workload(const CollectiveWorkload& collective, const Context& context) {
  const CollectiveSweep sweep = sweep_of(collective, context);
  Network& network = context.network;
  Group group = network.group(sweep.gpus);
  const int ranks = static_cast<int>(sweep.gpus.size());
  const bool counts_per_rank =
      sweep.op == Op::kAllGather || sweep.op == Op::kReduceScatter || sweep.op == Op::kAllToAll;

  CollectiveResult result{sweep.op, collective.datatype, ranks, std::max(1, group.communicator().nodes())};
  for (const Bytes& size : sweep.sizes) {
    const SweepPoint point = run_point(sweep, size, network, group);
    std::vector<double> link_bytes(context.cluster.link_count());
    point.cost.link_loads->count(point.cost.work, link_bytes);
    const double algbw = point.time > Duration() ? in_gigabytes_per_second(size / point.time) : 0;
    result.points.push_back({.size = size,
                             .count = size.count() / collective.element_bytes / (counts_per_rank ? ranks : 1),
                             .time = point.time,
                             .algbw_gbps = algbw,
                             .busbw_gbps = algbw * bus_factor(sweep.op, ranks),
                             .choice = point.cost.choice,
                             .bottleneck = point.is_launch_bound
                                               ? Bottleneck{Bottleneck::Kind::kHostLaunch}
                                               : network.bottleneck(group, sweep.call(size), point.cost),
                             .fabric_bytes = fabric_bytes(link_bytes, context.cluster),
                             .from_closed_form = point.cost.from_closed_form});
    add_interval(sweep.gpus, context, result.points.back());
    if (context.outputs.explanation) result.points.back().alternatives = alternatives(sweep, size, network, group);
    if (context.outputs.links && &size == &sweep.sizes.back())
      context.links = link_loads(link_bytes, point.time, context.cluster);
  }
  return result;
}

}  // namespace gradwire
