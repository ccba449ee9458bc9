#include "topologies/clos.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "sim/error.h"

namespace gradwire {
namespace {

void append_reversed(const Uses& upwards, Uses& uses) {
  for (const Use& use : upwards) uses.push_back({use.resource ^ 1, use.coefficient});
}

// Pairs are numbered (0, 1), (0, 2), (1, 2), (0, 3) and so on.
std::pair<int, int> pair_numbered(int number) {
  int higher = 1;
  for (; number >= higher; ++higher) number -= higher;
  return {number, higher};
}

}  // namespace

Clos::Clos(const FabricShape& shape, const FabricSpec& spec, const SitesSpec& sites, const std::vector<Fault>& faults)
    : shape_(shape),
      sites_(sites),
      routing_(spec.routing),
      uplink_latency_(spec.uplink_latency),
      core_latency_(spec.core_latency) {
  pod_of_leaf_.reserve(shape.leaves());
  for (int leaf = 0; leaf < shape.leaves(); ++leaf) pod_of_leaf_.push_back(shape.pod_of(leaf));
  for (const Fault& fault : faults) {
    if (fault.is_between_switches()) apply(fault);
  }
  group_spines();
  leaf_links_ = add_tier(
      shape.tiers() > 0 ? shape.leaves() : 0, [&](int spine) { return shape.leaf_cables_of(spine); },
      [&](int leaf, int /*spine*/, int cable) { return shape.uplink_rate * health_of_uplink(leaf, cable); });
  pod_links_ = add_tier(
      shape.tiers() > 1 ? shape.pods() : 0, [&](int spine) { return shape.core_cables_of(spine); },
      [&](int pod, int spine, int /*cable*/) { return shape.core_cable_rate(spine) * health_of_spine(pod, spine); });
  first_site_link_ = rates_.size();
  rates_.insert(rates_.end(), static_cast<size_t>(sites.count) * (sites.count - 1), sites.rate.count());
}

void Clos::apply(const Fault& fault) {
  const bool is_spine = fault.part == Fault::Part::kSpine;
  if (shape_.tiers() == 0)
    throw InputError("cluster.faults", "this fabric has no spines or uplinks to fail; use a fabric of several leaves");
  if (is_spine && shape_.is_dragonfly) throw InputError("cluster.faults", "a dragonfly has no spines; fail a link");
  const int spines = shape_.pods() * shape_.spines;
  if (is_spine && fault.index >= spines) {
    throw InputError("cluster.faults",
                     fmt::format("there is no spine {}; with {} ports each, the fabric has spines 0 to {}", fault.index,
                                 shape_.radix, spines - 1));
  }
  if (!is_spine && (fault.owner >= shape_.leaves() || fault.index >= shape_.uplinks)) {
    throw InputError("cluster.faults",
                     fmt::format("there is no uplink {} at leaf {}; use leaves 0 to {}, and uplinks 0 to {}",
                                 fault.index, fault.owner, shape_.leaves() - 1, shape_.uplinks - 1));
  }
  uplink_health_.resize(static_cast<size_t>(shape_.leaves()) * shape_.uplinks, 1);
  spine_health_.resize(spines, 1);
  is_touched_.resize(shape_.spines);
  (is_spine ? spine_health_[fault.index] : uplink_health_[fault.owner * shape_.uplinks + fault.index]) *= fault.factor;
  has_dead_cables_ |= fault.factor == 0;
  is_touched_[is_spine ? fault.index % shape_.spines : fault.index / shape_.cables_per_spine] = true;
}

void Clos::group_spines() {
  groups_ = 0;
  int untouched = -1;
  for (int spine = 0; spine < shape_.spines; ++spine) {
    const bool is_apart = routing_ == Routing::kEcmp || (!is_touched_.empty() && is_touched_[spine]);
    if (!is_apart && untouched < 0) untouched = groups_++;
    group_of_spine_.push_back(is_apart ? groups_++ : untouched);
  }
}

template <class CablesOf, class RateOf>
Clos::Tier Clos::add_tier(int owners, CablesOf cables_of, RateOf rate_of) {
  Tier tier{.first = static_cast<ResourceId>(rates_.size()), .first_cable_of_spine = {0}};
  if (owners == 0) return tier;
  const bool is_hashed = routing_ == Routing::kEcmp;
  for (int spine = 0; spine < shape_.spines; ++spine) {
    for (int cable = 0; cable < cables_of(spine); ++cable)
      tier.index_of_cable.push_back(is_hashed ? tier.first_cable_of_spine.back() + cable : group_of_spine_[spine]);
    tier.first_cable_of_spine.push_back(static_cast<int>(tier.index_of_cable.size()));
  }
  for (int group = 0; group <= groups_; ++group)
    tier.first_index_of_group.push_back(is_hashed ? tier.first_cable_of_spine[group] : group);
  tier.width = tier.first_index_of_group.back();

  struct Bundle {
    Rate sum;
    Rate slowest{kUnlimited};
    int live = 0;
  };
  std::vector<Bundle> bundles;
  for (int owner = 0; owner < owners; ++owner) {
    bundles.assign(tier.width, {});
    for (int spine = 0; spine < shape_.spines; ++spine) {
      for (int cable = tier.first_cable_of_spine[spine]; cable < tier.first_cable_of_spine[spine + 1]; ++cable) {
        const Rate rate = rate_of(owner, spine, cable);
        Bundle& bundle = bundles[tier.index_of_cable[cable]];
        if (rate > Rate()) bundle = {bundle.sum + rate, std::min(bundle.slowest, rate), bundle.live + 1};
      }
    }
    // Spraying gives every live cable as many packets, so the slowest sets the pace of all.
    for (const Bundle& bundle : bundles) {
      const bool is_blind = routing_ == Routing::kSpray && bundle.live > 0;
      rates_.insert(rates_.end(), 2, (is_blind ? bundle.slowest * bundle.live : bundle.sum).count());
    }
  }
  return tier;
}

double Clos::health_of_spine(int pod, int spine) const {
  return spine_health_.empty() ? 1 : spine_health_[pod * shape_.spines + spine];
}

double Clos::health_of_uplink(int leaf, int uplink) const {
  if (uplink_health_.empty()) return 1;
  return uplink_health_[leaf * shape_.uplinks + uplink] *
         health_of_spine(pod_of_leaf_[leaf], uplink / shape_.cables_per_spine);
}

LinkOwner Clos::owner_of(ResourceId link) const {
  using enum LinkOwner::Tier;
  if (link >= first_site_link_) return {kSite, pair_numbered(static_cast<int>(link - first_site_link_) / 2).first};
  const Tier& tier = link >= pod_links_.first ? pod_links_ : leaf_links_;
  return {link >= pod_links_.first ? kPod : kLeaf, static_cast<int>(link - tier.first) / 2 / tier.width};
}

std::string Clos::name(ResourceId link) const {
  if (link >= first_site_link_) {
    const auto [lower, higher] = pair_numbered(static_cast<int>(link - first_site_link_) / 2);
    return fmt::format("site {} link {} site {}", lower, link % 2 == 0 ? "to" : "from", higher);
  }
  const bool is_pod = link >= pod_links_.first;
  const Tier& tier = is_pod ? pod_links_ : leaf_links_;
  const int number = owner_of(link).number;
  const auto index = static_cast<int>(link - tier.first) / 2 % tier.width;
  std::string cables = routing_ == Routing::kEcmp ? fmt::format("uplink {}", index) : "uplinks";
  if (spreads_flows()) {
    const auto spine = static_cast<int>(std::ranges::find(group_of_spine_, index) - group_of_spine_.begin());
    const int pod = is_pod ? number : pod_of_leaf_[number];
    if (is_touched_[spine]) cables += fmt::format(" at spine {}", pod * shape_.spines + spine);
  }
  return fmt::format("{} {} {} {}", is_pod ? "pod" : "leaf", number, cables, link % 2 == 0 ? "out" : "in");
}

Route Clos::first_links_above(int leaf) const {
  Route links;
  if (shape_.tiers() > 0) links.add(leaf_links_.up(leaf, 0));
  if (shape_.tiers() > 1) links.add(pod_links_.up(pod_of_leaf_[leaf], 0));
  return links;
}

ResourceId Clos::site_link(int from, int to) const {
  const auto [lower, higher] = std::minmax(from, to);
  return first_site_link_ + higher * (higher - 1) + 2 * lower + (from < to ? 0 : 1);
}

// Other sites are reached from the top tier.
int Clos::tiers_between(int from, int to) const { return pod_of_leaf_[from] == pod_of_leaf_[to] ? 1 : shape_.tiers(); }

Duration Clos::latency_over(int tiers) const {
  return (tiers > 0 ? uplink_latency_ : Duration()) + (tiers > 1 ? core_latency_ : Duration());
}

int Clos::switches_between(int from, int to) const {
  const int tiers = tiers_between(from, to);
  if (site_of(from) != site_of(to)) return 2 * (tiers + 1);
  return shape_.is_dragonfly ? 2 * tiers : 2 * tiers + 1;
}

Duration Clos::latency(int from, int to) const {
  return latency_over(tiers_between(from, to)) + (site_of(from) != site_of(to) ? sites_.round_trip / 2 : Duration());
}

void Clos::fail_to_join(int from, int to) const {
  throw InputError("cluster.faults", from == to
                                         ? fmt::format("leaf {} has no live uplink, so its ranks are cut off", from)
                                         : fmt::format("no live link joins leaf {} to leaf {}", from, to));
}

std::vector<int> Clos::live_uplinks(int leaf, int spine) const {
  std::vector<int> live;
  for (int uplink = leaf_links_.first_cable_of_spine[spine]; uplink < leaf_links_.first_cable_of_spine[spine + 1];
       ++uplink) {
    if (health_of_uplink(leaf, uplink) > 0) live.push_back(uplink);
  }
  return live;
}

// Routing protocols withdraw a dead cable, and a spine that no longer reaches the target.
std::vector<int> Clos::usable_uplinks(int from, int to) const {
  std::vector<int> usable;
  if (shape_.tiers() == 0) return usable;
  usable.reserve(shape_.uplinks);
  const int target = site_of(from) == site_of(to) ? to : from;
  for (int spine = 0; spine < shape_.spines; ++spine) {
    const int first = leaf_links_.first_cable_of_spine[spine];
    const int end = leaf_links_.first_cable_of_spine[spine + 1];
    bool reaches = false;
    for (int uplink = first; uplink < end && !reaches; ++uplink) reaches = health_of_uplink(target, uplink) > 0;
    for (int uplink = first; uplink < end && reaches; ++uplink) {
      if (health_of_uplink(from, uplink) > 0) usable.push_back(uplink);
    }
  }
  if (usable.empty()) fail_to_join(from, target);
  return usable;
}

int Clos::hashed_uplink(int from, int to, uint64_t flow_hash) const {
  if (!has_dead_cables_) return hashed_choice(flow_hash, 0, shape_.uplinks);
  const std::vector<int> usable = usable_uplinks(from, to);
  return usable[hashed_choice(flow_hash, 0, std::ssize(usable))];
}

int Clos::hashed_core_cable(int spine, uint64_t flow_hash) const {
  return hashed_choice(flow_hash, 1, pod_links_.cables_of(spine));
}

// To the top tier.
Route Clos::hashed_climb(int leaf, uint64_t flow_hash) const {
  Route route;
  if (shape_.tiers() == 0) return route;
  const int uplink = hashed_uplink(leaf, leaf, flow_hash);
  route.add(leaf_links_.up_cable(leaf, uplink));
  if (shape_.tiers() == 1) return route;
  const int spine = uplink / shape_.cables_per_spine;
  const int cable = pod_links_.first_cable_of_spine[spine] + hashed_core_cable(spine, flow_hash);
  route.add(pod_links_.up_cable(pod_of_leaf_[leaf], cable));
  return route;
}

Route Clos::route(int from, int to, uint64_t flow_hash) const {
  if (site_of(from) != site_of(to)) {
    Route route = hashed_climb(from, flow_hash);
    route.add(site_link(site_of(from), site_of(to)));
    const Route far_side = hashed_climb(to, scramble(flow_hash));
    for (const ResourceId* link = far_side.end(); link != far_side.begin();) route.add(*--link ^ 1);
    return route;
  }
  Route route;
  const int uplink = hashed_uplink(from, to, flow_hash);
  const int spine = uplink / shape_.cables_per_spine;
  route.add(leaf_links_.up_cable(from, uplink));
  if (pod_of_leaf_[from] != pod_of_leaf_[to]) {
    const int first = pod_links_.first_cable_of_spine[spine];
    const int rising = hashed_core_cable(spine, flow_hash);
    const int of_core = rising - rising % shape_.cables_per_core;
    const int choices = std::min(shape_.cables_per_core, pod_links_.cables_of(spine) - of_core);
    route.add(pod_links_.up_cable(pod_of_leaf_[from], first + rising));
    route.add(pod_links_.up_cable(pod_of_leaf_[to], first + of_core + hashed_choice(flow_hash, 2, choices)) ^ 1);
  }
  const auto hop = static_cast<int>(route.size());
  int downlink = leaf_links_.first_cable_of_spine[spine] + hashed_choice(flow_hash, hop, leaf_links_.cables_of(spine));
  if (has_dead_cables_) {
    const std::vector<int> live = live_uplinks(to, spine);
    downlink = live[hashed_choice(flow_hash, hop, std::ssize(live))];
  }
  route.add(leaf_links_.up_cable(to, downlink) ^ 1);
  return route;
}

double Clos::rate_to_group(const Tier& tier, int owner, int group) const {
  double rate = 0;
  for (int index = tier.first_index_of_group[group]; index < tier.first_index_of_group[group + 1]; ++index)
    rate += rates_[tier.up(owner, index)];
  return rate;
}

// How traffic among these leaves of one site is shared among the groups of spines: by what the narrowest hop of each
// group can carry, or blindly, by the first leaf's live cables.
std::vector<double> Clos::shares_of_groups(std::span<const int> leaves, int tiers, bool is_blind) const {
  if (tiers == 0) return {};
  std::vector<double> shares(groups_, is_blind ? 0 : kUnlimited);
  if (is_blind) {
    for (const int uplink : usable_uplinks(leaves.front(), leaves.back()))
      ++shares[group_of_spine_[uplink / shape_.cables_per_spine]];
  }
  for (int group = 0; !is_blind && group < groups_; ++group) {
    for (const int leaf : leaves) {
      shares[group] = std::min(shares[group], rate_to_group(leaf_links_, leaf, group));
      if (tiers > 1) shares[group] = std::min(shares[group], rate_to_group(pod_links_, pod_of_leaf_[leaf], group));
    }
  }
  const double all = std::accumulate(shares.begin(), shares.end(), 0.0);
  if (all == 0) {
    // These name the leaves at fault, unless it takes three to leave no spine in common.
    for (const int leaf : leaves) usable_uplinks(leaves.front(), leaf);
    throw InputError("cluster.faults", "no spine is left that reaches all the leaves of an aggregation tree");
  }
  for (double& share : shares) share /= all;
  return shares;
}

void Clos::add_uses(const Tier& tier, int owner, std::span<const double> shares, Uses& uses) const {
  for (int group = 0; group < groups_; ++group) {
    if (shares[group] == 0) continue;
    const double per_rate = shares[group] / rate_to_group(tier, owner, group);
    for (int index = tier.first_index_of_group[group]; index < tier.first_index_of_group[group + 1]; ++index) {
      const ResourceId link = tier.up(owner, index);
      if (rates_[link] > 0) uses.push_back({link, per_rate * rates_[link]});
    }
  }
}

Uses Clos::climb(int leaf, int tiers, std::span<const double> shares) const {
  Uses uses;
  if (tiers > 0) add_uses(leaf_links_, leaf, shares, uses);
  if (tiers > 1) add_uses(pod_links_, pod_of_leaf_[leaf], shares, uses);
  return uses;
}

Uses Clos::spread(int from, int to) const {
  const int tiers = tiers_between(from, to);
  const bool is_one_site = site_of(from) == site_of(to);
  const auto shares_between = [&](int first, int second) {
    return shares_of_groups(std::array{first, second}, tiers, routing_ == Routing::kSpray);
  };
  const std::vector<double> shares = shares_between(from, is_one_site ? to : from);
  Uses uses = climb(from, tiers, shares);
  if (!is_one_site) uses.push_back({site_link(site_of(from), site_of(to))});
  append_reversed(climb(to, tiers, is_one_site ? shares : shares_between(to, to)), uses);
  return uses;
}

// The root is in the first leaf's site, and each other site sends it one stream.
AggregationTree Clos::aggregation_tree(std::span<const int> leaves) const {
  const int tiers = tiers_between(leaves.front(), leaves.back());
  AggregationTree tree{.switches = tiers + 1, .latency = latency_over(tiers) / 2};
  std::map<int, std::vector<int>> by_site;
  for (const int leaf : leaves) by_site[site_of(leaf)].push_back(leaf);
  const int root_site = by_site.begin()->first;
  for (const auto& [site, members] : by_site) {
    const std::vector<double> shares = shares_of_groups(members, tiers, /*is_blind=*/false);
    std::set<int> pods;
    for (const int leaf : members) {
      if (tiers > 0) add_uses(leaf_links_, leaf, shares, tree.upwards);
      if (tiers > 1 && pods.insert(pod_of_leaf_[leaf]).second)
        add_uses(pod_links_, pod_of_leaf_[leaf], shares, tree.upwards);
    }
    if (site != root_site) tree.upwards.push_back({site_link(site, root_site)});
  }
  if (by_site.size() > 1) {
    ++tree.switches;
    tree.latency += sites_.round_trip / 2;
  }
  return tree;
}

}  // namespace gradwire
