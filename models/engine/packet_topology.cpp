#include "models/engine/packet_topology.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/congestion/queue.h"

namespace gradwire {
namespace {

// Numbers the switches that take in these children, `most` at a time and never from two leaves.
std::vector<int> parents_of(std::span<const int> leaves, int most) {
  std::map<int, std::pair<int, int>> filling;  // By leaf: a switch and its children.
  std::vector<int> parents;
  int count = 0;
  for (const int leaf : leaves) {
    auto& [parent, children] = filling[leaf];
    if (children++ % most == 0) parent = count++;
    parents.push_back(parent);
  }
  return parents;
}

}  // namespace

PacketTopology::PacketTopology(const Cluster& cluster, Bytes switch_buffer, Duration hop, double efficiency)
    : cluster_(cluster), switch_buffer_(switch_buffer), hop_(hop), efficiency_(efficiency) {
  for (const NodeGroup& group : cluster.spec().groups) port_rate_ = std::max(port_rate_, group.node.nic_rate);
}

int PacketTopology::add_switch(double switches) {
  text_ += fmt::format("switch {}\n", switches * switch_buffer_.real());
  return switch_count_++;
}

PacketTopology::Link PacketTopology::add_link(std::string name, Rate rate, Duration delay, int owner) {
  text_ += fmt::format("link {} {} {}  # {}\n", rate.count() * efficiency_, in_seconds(delay), owner, name);
  names_.push_back(std::move(name));
  return {names_.size() - 1, delay, owner};
}

int PacketTopology::leaf_switch(Port port) {
  const auto [entry, is_new] = leaves_.try_emplace(cluster_.fabric().leaf_of(port));
  if (is_new) entry->second = add_switch();
  return entry->second;
}

// The cluster knows its links but not its upper switches, so one is made where two links first meet. A bundle of
// cables ends on as many switches, which play as one.
int PacketTopology::switch_before(const Route& route, size_t hop, Port from, Port to) {
  if (hop == 0) return -1;
  if (hop == 1 || hop + 1 == route.size()) return leaf_switch(hop == 1 ? from : to);
  const int known = links_.at(route.begin()[hop - 1]).reaches;
  return known >= 0 ? known : add_switch(std::max(1.0, cluster_.capacity(route.begin()[hop]) / port_rate_));
}

PacketTopology::RouteRecord PacketTopology::route(Port from, Port to, uint64_t flow_hash) {
  const Route route = cluster_.network_route(from, to, flow_hash);
  RouteRecord record{std::to_string(route.size())};
  for (size_t hop = 0; hop < route.size(); ++hop) {
    const ResourceId id = route.begin()[hop];
    if (!links_.contains(id)) {
      const Duration delay = hop_ + cable_delay(cluster_, id);
      links_.emplace(id,
                     add_link(cluster_.name(id), cluster_.capacity(id), delay, switch_before(route, hop, from, to)));
    }
    const Link& link = links_.at(id);
    if (hop > 0) links_.at(route.begin()[hop - 1]).reaches = link.owner;
    record.flight += link.delay;
    record.text += fmt::format(" {}", link.number);
  }
  return record;
}

// The hosts' latency includes most of the way to the first switch.
size_t PacketTopology::worker_link(ResourceId link, Rate most, int owner) {
  if (!links_.contains(link))
    links_.emplace(link, add_link(cluster_.name(link), std::min(cluster_.capacity(link), most), hop_ / 2, owner));
  return links_.at(link).number;
}

// Above the workers' own links the tree has cables to itself, as SwitchML assumes.
std::vector<std::string> PacketTopology::add_aggregation_tree(std::span<const Port> workers, const SwitchMlSpec& spec) {
  std::vector<int> leaves;
  for (const Port port : workers) leaves.push_back(cluster_.fabric().leaf_of(port));
  const bool spans_leaves = std::ranges::min(leaves) != std::ranges::max(leaves);
  // By tier from the workers up: each one's place in the tier above. All switches but the root give a port to that.
  std::vector<std::vector<int>> parents;
  do {
    const bool is_root = std::ssize(leaves) <= spec.fan_in() && !(parents.empty() && spans_leaves);
    parents.push_back(parents_of(leaves, spec.fan_in() - (is_root ? 0 : 1)));
    leaves.assign(std::ranges::max(parents.back()) + 1, 0);
  } while (leaves.size() > 1);

  struct Placed {
    int pool;
    int owner;
  };
  text_ += "pool -1\n";
  std::vector<Placed> above{{pool_count_++, add_switch()}};
  for (size_t tier = parents.size() - 1; tier > 0; --tier) {
    const Duration delay =
        hop_ + (tier == 1 && spans_leaves ? cluster_.fabric().aggregation_tree(workers).latency : Duration());
    std::vector<Placed> placed;
    for (const int parent : parents[tier]) {
      const Placed& own = placed.emplace_back(Placed{pool_count_++, add_switch()});
      const std::string name = fmt::format("aggregating switch {} uplink", own.pool);
      const size_t up = add_link(name + " out", spec.port_rate(), delay, own.owner).number;
      const size_t down = add_link(name + " in", spec.port_rate(), delay, above[parent].owner).number;
      text_ += fmt::format("pool {} 1 {} 1 {}\n", above[parent].pool, up, down);
    }
    above = std::move(placed);
  }
  std::vector<std::string> flows;
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    const Placed& parent = above[parents.front()[worker]];
    const ResourceId port = cluster_.nic_port(workers[worker]);
    const size_t out = worker_link(port, spec.port_rate(), -1);
    flows.push_back(
        fmt::format("1 {} 1 {} {}", out, worker_link(port + 1, spec.port_rate(), parent.owner), parent.pool));
  }
  return flows;
}

}  // namespace gradwire
