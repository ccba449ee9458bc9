#include "topologies/switch_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "sim/error.h"
#include "sim/hash.h"

namespace gradwire {
namespace {

constexpr uint8_t kOutOfReach = 255;

}  // namespace

SwitchGraph::SwitchGraph(SwitchList list)
    : list_(std::move(list)), exits_(list_.names.size()), distances_(list_.names.size()) {
  ResourceId link = 0;
  for (const SwitchList::Cable& cable : list_.cables) {
    exits_[cable.from].push_back({link++, cable.to});
    exits_[cable.to].push_back({link++, cable.from});
  }
}

std::string SwitchGraph::name(ResourceId link) const {
  const SwitchList::Cable& cable = list_.cables[link / 2];
  const auto [first, second] = std::minmax(cable.from, cable.to);
  const bool leaves_first = (link % 2 == 0) == (first == cable.from);
  return fmt::format("switch {} ({}) cable {} {} {}", first, list_.names[first], link / 2, leaves_first ? "to" : "from",
                     list_.names[second]);
}

std::vector<uint8_t> SwitchGraph::distances_to(int target) const {
  std::vector<uint8_t> distances(exits_.size(), kOutOfReach);
  distances[target] = 0;
  std::vector<int> reached{target};
  for (size_t next = 0; next < reached.size() && distances[reached[next]] < kMostHops; ++next) {
    for (const Exit exit : exits_[reached[next]]) {
      if (distances[exit.neighbour] != kOutOfReach) continue;
      distances[exit.neighbour] = distances[reached[next]] + 1;
      reached.push_back(exit.neighbour);
    }
  }
  return distances;
}

int SwitchGraph::hops(int from, int to) const {
  if (distances_[to].empty()) distances_[to] = distances_to(to);
  if (distances_[to][from] == kOutOfReach) {
    throw InputError("cluster.fabric",
                     fmt::format("no path of at most {} links joins switch {} to switch {}; add a link", kMostHops,
                                 list_.names[from], list_.names[to]));
  }
  return distances_[to][from];
}

std::vector<SwitchGraph::Exit> SwitchGraph::exits_towards(int from, int to) const {
  const int left = hops(from, to);
  std::vector<Exit> nearer;
  for (const Exit exit : exits_[from]) {
    if (distances_[to][exit.neighbour] < left) nearer.push_back(exit);
  }
  return nearer;
}

std::vector<ResourceId> SwitchGraph::hashed_path(int from, int to, uint64_t flow_hash) const {
  std::vector<ResourceId> path;
  for (int at = from; at != to;) {
    const std::vector<Exit> choices = exits_towards(at, to);
    const Exit exit = choices[hash_of(flow_hash, at) % choices.size()];
    path.push_back(exit.link);
    at = exit.neighbour;
  }
  return path;
}

Uses SwitchGraph::spread(int from, int to) const {
  Uses uses;
  const auto rate_of = [&](Exit exit) { return list_.cables[exit.link / 2].rate; };
  for (std::map<int, double> shares{{from, 1}}; !shares.contains(to);) {
    for (const auto& [at, share] : std::exchange(shares, {})) {
      const std::vector<Exit> choices = exits_towards(at, to);
      Rate all;
      for (const Exit exit : choices) all += rate_of(exit);
      for (const Exit exit : choices) {
        uses.push_back({exit.link, share * (rate_of(exit) / all)});
        shares[exit.neighbour] += uses.back().coefficient;
      }
    }
  }
  return uses;
}

// Paths of as many hops are taken to be as long.
Duration SwitchGraph::latency(int from, int to) const {
  Duration sum;
  for (const ResourceId link : hashed_path(from, to, 0)) sum += list_.cables[link / 2].latency;
  return sum;
}

}  // namespace gradwire
