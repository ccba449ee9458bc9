#include "workloads/group_costs.h"

#include <algorithm>

#include "sim/cancellation.h"

namespace gradwire {
namespace {

bool draws_each_connection(const Network& network) {
  const SocketSpec& sockets = network.options().sockets;
  const bool varies = sockets.flow_spread > 0 || sockets.flow_drift > 0 || sockets.loss > 0;
  return network.engine_traits().hashes_flows ||
         (is_kernel_tcp(network.cluster().spec().transport) && varies && !sockets.unluckiest);
}

}  // namespace

GroupCosts::GroupCosts(Network& network)
    : network_(network),
      cluster_(network.cluster()),
      fabric_is_even_(cluster_.fabric().repeats_itself() && !draws_each_connection(network)),
      is_faulty_(cluster_.node_count()),
      anchor_numbers_(cluster_.link_count(), -1) {
  for (const Fault& fault : cluster_.spec().faults) {
    if (fault.is_between_switches()) {
      fabric_is_even_ = false;
    } else {
      is_faulty_[fault.part == Fault::Part::kNic ? fault.owner : cluster_.node_of(fault.index)] = true;
    }
  }
}

void GroupCosts::add_anchor(ResourceId link) {
  int& number = anchor_numbers_[link];
  if (number < 0) {
    number = static_cast<int>(anchors_.size());
    anchors_.push_back(link);
  }
  shape_.push_back(number);
}

bool GroupCosts::locate(const std::vector<GpuId>& gpus, const std::vector<Call>& calls) {
  for (const ResourceId link : anchors_) anchor_numbers_[link] = -1;
  anchors_.clear();
  shape_.clear();
  const bool leaves_node =
      std::ranges::any_of(gpus, [&](GpuId gpu) { return cluster_.node_of(gpu) != cluster_.node_of(gpus.front()); });
  // The switches that reduce a group's data depend on where it is.
  const bool may_aggregate = cluster_.spec().aggregation != Aggregation::kNone &&
                             std::ranges::any_of(calls, [](const Call& call) { return call.op != Op::kSend; });
  if (leaves_node && (!fabric_is_even_ || may_aggregate)) return false;
  const int domain = cluster_.spec().nvlink_domain;
  for (const GpuId gpu : gpus) {
    const int node = cluster_.node_of(gpu);
    if (is_faulty_[node]) return false;
    shape_.push_back(-1 - cluster_.group_of(node));
    shape_.push_back(cluster_.index_in_node(gpu));
    add_anchor(cluster_.first_link(node));
    if (!leaves_node) continue;
    if (domain > 0) add_anchor(cluster_.first_link(cluster_.node_of(gpu - gpu % domain)));
    for (const ResourceId link : cluster_.fabric().first_links_above(node))
      add_anchor(cluster_.first_fabric_link() + link);
  }
  return true;
}

std::vector<Cost> GroupCosts::work_out(const std::vector<GpuId>& gpus, const std::vector<Call>& calls) {
  Group group = network_.group(gpus);
  std::vector<Cost> costs;
  costs.reserve(calls.size());
  for (const Call& call : calls) costs.push_back(network_.cost(group, call));
  return costs;
}

void GroupCosts::remember(const std::vector<Call>& calls, const std::vector<Cost>& costs) {
  Known& known = known_[shape_].emplace_back(Known{calls, costs, anchors_});
  std::vector<ResourceId> sorted = anchors_;
  std::ranges::sort(sorted);
  for (const Cost& cost : costs) {
    std::vector<int>& anchors = known.anchor_of_use.emplace_back();
    for (const Use& use : cost.link_loads->uses)
      anchors.push_back(anchor_numbers_[std::ranges::upper_bound(sorted, use.resource)[-1]]);
  }
}

std::vector<Cost> GroupCosts::moved_here(const Known& known) const {
  std::vector<Cost> costs = known.costs;
  for (size_t call = 0; call < costs.size(); ++call) {
    const size_t first_alike =
        std::ranges::find(known.costs, known.costs[call].link_loads, &Cost::link_loads) - known.costs.begin();
    if (first_alike < call) {
      costs[call].link_loads = costs[first_alike].link_loads;
      continue;
    }
    LinkLoads moved = *costs[call].link_loads;
    for (size_t use = 0; use < moved.uses.size(); ++use) {
      const int anchor = known.anchor_of_use[call][use];
      moved.uses[use].resource += anchors_[anchor] - known.anchors[anchor];
    }
    costs[call].link_loads = std::make_shared<const LinkLoads>(std::move(moved));
  }
  return costs;
}

std::vector<Cost> GroupCosts::of(const std::vector<GpuId>& gpus, const std::vector<Call>& calls) {
  throw_if_cancelled();
  if (!network_.options().shortcuts.memoise || !locate(gpus, calls)) return work_out(gpus, calls);
  const std::vector<Known>& alike = known_[shape_];
  const auto known = std::ranges::find(alike, calls, &Known::calls);
  if (known != alike.end()) return moved_here(*known);
  std::vector<Cost> costs = work_out(gpus, calls);
  remember(calls, costs);
  return costs;
}

}  // namespace gradwire
