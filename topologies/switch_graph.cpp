#include "topologies/switch_graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr uint8_t kOutOfReach = 255;

}  // namespace

SwitchGraph::SwitchGraph(SwitchList list, Routing routing)
    : list_(std::move(list)), routing_(routing), exits_(list_.names.size()), distances_(list_.names.size()) {
  for (const SwitchList::Cable& cable : list_.cables) {
    const ResourceId link = rates_.size();
    exits_[cable.from].push_back({link, cable.to});
    exits_[cable.to].push_back({link + 1, cable.from});
    rates_.insert(rates_.end(), 2, cable.rate.count());
  }
}

std::string SwitchGraph::name(ResourceId link) const {
  const SwitchList::Cable& cable = list_.cables[link / 2];
  const auto [first, second] = std::minmax(cable.from, cable.to);
  const bool leaves_first = (link % 2 == 0) == (first == cable.from);
  return fmt::format("switch {} ({}) cable {} {} {}", first, list_.names[first], link / 2, leaves_first ? "to" : "from",
                     list_.names[second]);
}

LinkOwner SwitchGraph::owner_of(ResourceId link) const {
  const SwitchList::Cable& cable = list_.cables[link / 2];
  return {.number = std::min(cable.from, cable.to)};
}

const std::vector<uint8_t>& SwitchGraph::distances_to(int target) const {
  std::vector<uint8_t>& distances = distances_[target];
  if (!distances.empty()) return distances;
  distances.assign(exits_.size(), kOutOfReach);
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
  const int distance = distances_to(to)[from];
  if (distance == kOutOfReach) {
    throw InputError("cluster.fabric",
                     fmt::format("no path of at most {} links joins switch {} to switch {}; add a link", kMostHops,
                                 list_.names[from], list_.names[to]));
  }
  return distance;
}

const std::vector<SwitchGraph::Exit>& SwitchGraph::exits_towards(int from, int to) const {
  const int left = hops(from, to);
  const auto [entry, is_new] = exits_towards_.try_emplace({from, to});
  if (is_new) {
    std::ranges::copy_if(exits_[from], std::back_inserter(entry->second),
                         [&](Exit exit) { return distances_[to][exit.neighbour] < left; });
  }
  return entry->second;
}

Route SwitchGraph::route(int from, int to, uint64_t flow_hash) const {
  Route route;
  for (int at = from, hop = 0; at != to; ++hop) {
    const std::vector<Exit>& choices = exits_towards(at, to);
    const Exit exit = choices[hashed_choice(flow_hash, hop, std::ssize(choices))];
    route.add(exit.link);
    at = exit.neighbour;
  }
  return route;
}

// Paths of as many hops are taken to be as long.
Duration SwitchGraph::latency(int from, int to) const {
  Duration sum;
  for (const ResourceId link : route(from, to, 0)) sum += list_.cables[link / 2].latency;
  return sum;
}

std::vector<SwitchGraph::Layer> SwitchGraph::layers_between(int from, int to) const {
  std::vector<Layer> layers;
  for (std::set<int> reached{from}; !reached.contains(to);) {
    Layer& layer = layers.emplace_back();
    for (const int at : std::exchange(reached, {})) {
      for (const Exit exit : exits_towards(at, to)) {
        layer.rate += rates_[exit.link];
        reached.insert(exit.neighbour);
      }
    }
    layer.switches_reached = reached.size();
  }
  return layers;
}

double SwitchGraph::narrowest_layer(int from, int to, size_t layers) const {
  const std::vector<Layer> all = layers_between(from, to);
  double rate = kUnlimited;
  for (const Layer& layer : std::span(all).first(std::min(layers, all.size()))) rate = std::min(rate, layer.rate);
  return rate;
}

// Each neighbour gets traffic in proportion to what the way through it can carry, up to the switch where all the ways
// meet again. This is weighted multipath, as in Zhou et al., EuroSys 2014.
const std::vector<double>& SwitchGraph::shares_by_capacity(int from, int to) const {
  const std::vector<Exit>& choices = exits_towards(from, to);
  std::vector<double>& shares = shares_[{from, to}];
  if (!shares.empty()) return shares;
  const std::vector<Layer> layers = layers_between(from, to);
  const size_t beyond = std::ranges::find(layers, 1U, &Layer::switches_reached) - layers.begin();
  std::map<int, double> rate_to;
  for (const Exit exit : choices) rate_to[exit.neighbour] += rates_[exit.link];
  std::map<int, double> usable;
  for (const auto& [next, rate] : rate_to) usable[next] = std::min(1.0, narrowest_layer(next, to, beyond) / rate);
  for (const Exit exit : choices) shares.push_back(rates_[exit.link] * usable[exit.neighbour]);
  const double all = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= all;
  return shares;
}

Uses SwitchGraph::spread(int from, int to, bool is_blind) const {
  Uses uses;
  for (std::map<int, double> arriving{{from, 1}}; !arriving.contains(to);) {
    for (const auto& [at, share] : std::exchange(arriving, {})) {
      const std::vector<Exit>& choices = exits_towards(at, to);
      const std::vector<double> shares =
          is_blind ? std::vector(choices.size(), 1.0 / choices.size()) : shares_by_capacity(at, to);
      for (size_t choice = 0; choice < choices.size(); ++choice) {
        uses.push_back({choices[choice].link, share * shares[choice]});
        arriving[choices[choice].neighbour] += uses.back().coefficient;
      }
    }
  }
  return uses;
}

// The switches whose farthest leaf is nearest.
std::vector<int> SwitchGraph::centres_of(std::span<const int> leaves) const {
  std::vector<uint8_t> farthest(exits_.size());
  for (const int leaf : leaves) {
    hops(leaves.front(), leaf);
    std::ranges::transform(farthest, distances_to(leaf), farthest.begin(), std::ranges::max);
  }
  const uint8_t least = std::ranges::min(farthest);
  std::vector<int> centres;
  for (int at = 0; at < std::ssize(farthest); ++at) {
    if (farthest[at] == least) centres.push_back(at);
  }
  return centres;
}

AggregationTree SwitchGraph::lay_tree(std::span<const int> leaves) const {
  AggregationTree tree;
  double all = 0;
  for (const int root : centres_of(leaves)) {
    double weight = kUnlimited;
    std::map<ResourceId, double> shares;
    for (const int leaf : leaves) {
      weight = std::min(weight, narrowest_layer(root, leaf, kMostHops));
      tree.switches = std::max(tree.switches, hops(root, leaf) + 1);
      tree.latency = std::max(tree.latency, latency(root, leaf));
      // Streams that meet at a switch leave it as one.
      for (const Use& down : spread(root, leaf, /*is_blind=*/false))
        shares[down.resource ^ 1] = std::max(shares[down.resource ^ 1], down.coefficient);
    }
    for (const auto& [link, share] : shares) tree.upwards.push_back({link, weight * share});
    all += weight;
  }
  merge_repeats(tree.upwards);
  for (Use& use : tree.upwards) use.coefficient /= all;
  return tree;
}

AggregationTree SwitchGraph::aggregation_tree(std::span<const int> leaves) const {
  const std::vector<int> key(leaves.begin(), leaves.end());
  const auto known = trees_.find(key);
  return known != trees_.end() ? known->second : trees_[key] = lay_tree(leaves);
}

}  // namespace gradwire
