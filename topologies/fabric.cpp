#include "topologies/fabric.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "sim/error.h"
#include "sim/hash.h"

namespace gradwire {
namespace {

constexpr int kSwitchPorts = 64;

bool has_rails(FabricKind kind) { return kind == FabricKind::kRail || kind == FabricKind::kMultiPlane; }

}  // namespace

Fabric::Fabric(const FabricSpec& spec, int nodes, int nics_per_node, Rate port_rate, const std::vector<Fault>& faults)
    : spec_(spec),
      ports_(int64_t{nodes} * nics_per_node),
      rails_(has_rails(spec.kind) ? std::max(1, nics_per_node) : 1) {
  if (spec_.kind == FabricKind::kExplicit) {
    add_explicit_links(faults);
    return;
  }
  if (spec_.kind == FabricKind::kSwitch) spec_.nodes_per_leaf = nodes;
  leaves_per_rail_ = ceil_div(nodes, spec_.nodes_per_leaf);
  leaves_ = rails_ * leaves_per_rail_;
  leaves_per_pod_ = spec_.leaves_per_pod > 0 ? std::min(spec_.leaves_per_pod, leaves_) : leaves_;
  pods_ = ceil_div(leaves_, leaves_per_pod_);
  const bool has_planes = spec_.kind == FabricKind::kMultiPlane;
  for (int node = 0; node < nodes; ++node)
    first_leaves_.push_back(node / spec_.nodes_per_leaf * (has_planes ? 1 : rails_));
  for (int nic = 0; nic < std::max(1, nics_per_node); ++nic)
    rail_steps_.push_back(nic % rails_ * (has_planes ? leaves_per_rail_ : 1));

  const double ports_up = 1.0 * spec_.nodes_per_leaf * std::max(1, nics_per_node) / rails_ / spec_.oversubscription;
  uplinks_ = std::max(1, static_cast<int>(std::lround(ports_up)));
  uplink_rate_ = port_rate.count() * ports_up / uplinks_;

  const std::vector<double> health = uplink_health(faults);
  if (leaves_ == 1) return;
  if (is_pooled()) {
    add_pooled_links(health);
  } else {
    add_hashed_links(health);
  }
}

void Fabric::add_explicit_links(const std::vector<Fault>& faults) {
  for (const Fault& fault : faults) {
    if (fault.part == Fault::Part::kUplink || fault.part == Fault::Part::kSpine)
      throw InputError("cluster.faults", "in an explicit fabric, lower a link's rate or remove it where it is listed");
  }
  const SwitchList& list = graph_.emplace(std::move(spec_.switches)).list();
  leaves_ = static_cast<int>(list.names.size());
  for (const SwitchList::Cable& cable : list.cables) rates_.insert(rates_.end(), 2, cable.rate.count());
}

// What is left of each uplink's speed, by [leaf * uplinks + uplink]. Uplink i of every leaf goes to spine i.
std::vector<double> Fabric::uplink_health(const std::vector<Fault>& faults) const {
  std::vector<double> health(static_cast<size_t>(leaves_) * uplinks_, 1);
  for (const Fault& fault : faults) {
    if (fault.part != Fault::Part::kUplink && fault.part != Fault::Part::kSpine) continue;
    if (leaves_ == 1 || (spec_.kind == FabricKind::kDragonfly && !is_pooled())) {
      throw InputError("cluster.faults",
                       "this fabric has no spines or uplinks to fail; use a fabric of several leaves");
    }
    if (fault.owner >= leaves_ || fault.index >= uplinks_) {
      throw InputError("cluster.faults",
                       fmt::format("there is no uplink or spine {} at leaf {}; use leaves 0 to {} and 0 to {} of those",
                                   fault.index, fault.owner, leaves_ - 1, uplinks_ - 1));
    }
    for (int leaf = 0; leaf < leaves_; ++leaf) {
      if (fault.part == Fault::Part::kSpine || leaf == fault.owner)
        health[leaf * uplinks_ + fault.index] *= fault.factor;
    }
  }
  return health;
}

Fabric::Tier Fabric::add_tier(int owners, int width, double rate) {
  const Tier tier{static_cast<ResourceId>(rates_.size()), width};
  rates_.resize(rates_.size() + size_t{2} * owners * width, rate);
  return tier;
}

void Fabric::add_hashed_links(const std::vector<double>& health) {
  const double leaf_rate = uplink_rate_ * uplinks_;
  if (spec_.kind == FabricKind::kDragonfly) {
    leaf_links_ = add_tier(leaves_, leaves_per_pod_, leaf_rate / std::max(1, leaves_per_pod_ - 1));
    if (pods_ > 1) pod_links_ = add_tier(pods_, pods_, leaf_rate * leaves_per_pod_ / (pods_ - 1));
    return;
  }
  leaf_links_ = add_tier(leaves_, uplinks_, uplink_rate_);
  for (size_t link = 0; link < rates_.size(); ++link) rates_[link] *= health[link / 2];
  if (pods_ > 1) pod_links_ = add_tier(pods_, uplinks_ * leaves_per_pod_, uplink_rate_);
}

void Fabric::add_pooled_links(const std::vector<double>& health) {
  leaf_links_ = add_tier(leaves_, 1, 0);
  for (int leaf = 0; leaf < leaves_; ++leaf) {
    double sum = 0;
    double slowest = 1;
    int live = 0;
    for (const double factor : std::span(health).subspan(static_cast<size_t>(leaf) * uplinks_, uplinks_)) {
      sum += factor;
      if (factor > 0) ++live, slowest = std::min(slowest, factor);
    }
    // An adaptive switch sees its own queues, but not a slow cable on the way down from the spines.
    rates_[leaf_links_.up(leaf, 0)] = uplink_rate_ * sum;
    rates_[leaf_links_.down(leaf, 0)] = uplink_rate_ * (spec_.routing == Routing::kIdeal ? sum : live * slowest);
  }
  if (pods_ > 1) pod_links_ = add_tier(pods_, 1, uplink_rate_ * uplinks_ * leaves_per_pod_);
}

Fabric::Owner Fabric::owner_of(ResourceId link) const {
  if (graph_) {
    const SwitchList::Cable& cable = graph_->list().cables[link / 2];
    return {false, std::min(cable.from, cable.to)};
  }
  const bool is_pod = pod_links_.width > 0 && link >= pod_links_.first;
  const Tier& tier = is_pod ? pod_links_ : leaf_links_;
  return {is_pod, static_cast<int>(link - tier.first) / 2 / tier.width};
}

std::string Fabric::name(ResourceId link) const {
  if (graph_) return graph_->name(link);
  const auto [is_pod, number] = owner_of(link);
  const Tier& tier = is_pod ? pod_links_ : leaf_links_;
  const std::string owner = fmt::format("{} {}", is_pod ? "pod" : "leaf", number);
  const char* direction = link % 2 == 0 ? "out" : "in";
  if (is_pooled()) return fmt::format("{} uplinks {}", owner, direction);
  return fmt::format("{} uplink {} {}", owner, (link - tier.first) / 2 % tier.width, direction);
}

int Fabric::switches_between(Port from, Port to) const {
  const int a = leaf_of(from);
  const int b = leaf_of(to);
  if (a == b) return 1;
  if (graph_) return graph_->hops(a, b) + 1;
  const int tiers = pod_of(a) == pod_of(b) ? 1 : 2;
  return spec_.kind == FabricKind::kDragonfly ? 2 * tiers : 2 * tiers + 1;
}

Duration Fabric::cable_latency(Port from, Port to) const {
  if (graph_) return graph_->latency(leaf_of(from), leaf_of(to));
  return spec_.uplink_latency == Duration() || leaf_of(from) == leaf_of(to) ? Duration() : spec_.uplink_latency;
}

// Routing protocols withdraw dead links, so a flow hashes onto the others.
int Fabric::live_uplink(int from_leaf, int to_leaf, uint64_t flow_hash) const {
  const auto is_live = [&](int uplink) {
    return rates_[leaf_links_.up(from_leaf, uplink)] > 0 && rates_[leaf_links_.down(to_leaf, uplink)] > 0;
  };
  // Masking gives the same as the far slower division.
  const auto width = static_cast<uint64_t>(leaf_links_.width);
  const auto first_choice = static_cast<int>((width & (width - 1)) == 0 ? flow_hash & (width - 1) : flow_hash % width);
  if (is_live(first_choice)) return first_choice;
  std::vector<int> live;
  for (int uplink = 0; uplink < leaf_links_.width; ++uplink) {
    if (is_live(uplink)) live.push_back(uplink);
  }
  return live.empty() ? -1 : live[scramble(flow_hash) % live.size()];
}

Route Fabric::minimal_dragonfly_route(int from_leaf, int to_leaf, uint64_t flow_hash) const {
  Route route;
  int leaf = from_leaf;
  const auto hop_to = [&](int position) {
    if (leaf % leaves_per_pod_ != position) route.add(leaf_links_.up(leaf, position));
  };
  if (pod_of(from_leaf) != pod_of(to_leaf)) {
    // The cables between two pods end on all their leaves, and the flow takes one of them.
    const int gateway = flow_hash % leaves_per_pod_;
    hop_to(gateway);
    route.add(pod_links_.up(pod_of(from_leaf), pod_of(to_leaf)));
    leaf = std::min(pod_of(to_leaf) * leaves_per_pod_ + gateway, leaves_ - 1);
  }
  hop_to(to_leaf % leaves_per_pod_);
  return route;
}

Route Fabric::route(Port from, Port to, uint64_t flow_hash) const {
  const int a = leaf_of(from);
  const int b = leaf_of(to);
  if (a == b) return {};
  if (graph_) {
    Route hashed;
    for (const ResourceId link : graph_->hashed_path(a, b, flow_hash)) hashed.add(link);
    return hashed;
  }
  if (spec_.kind == FabricKind::kDragonfly && !is_pooled()) return minimal_dragonfly_route(a, b, flow_hash);
  if (spec_.kind == FabricKind::kMultiPlane && from.nic != to.nic) {
    throw InputError("cluster.fabric.kind",
                     fmt::format("on \"multi-plane\", NIC {} of node {} cannot reach NIC {} of node {} and no "
                                 "GPU can relay; use \"rail\"",
                                 from.nic, from.node, to.nic, to.node));
  }
  const int uplink = live_uplink(a, b, flow_hash);
  if (uplink < 0) throw InputError(fmt::format("no live link joins leaf {} to leaf {}", a, b));
  Route route;
  route.add(leaf_links_.up(a, uplink));
  if (pod_of(a) != pod_of(b)) {
    const int core =
        is_pooled() ? 0 : uplink * leaves_per_pod_ + static_cast<int>(hash_of(flow_hash) % leaves_per_pod_);
    route.add(pod_links_.up(pod_of(a), core));
    route.add(pod_links_.down(pod_of(b), core));
  }
  route.add(leaf_links_.down(b, uplink));
  return route;
}

bool Fabric::repeats_itself() const {
  if (graph_) return false;
  if (leaves_ == 1) return true;
  return is_pooled() && spec_.kind != FabricKind::kMultiPlane && (pods_ == 1 || leaves_per_pod_ % rails_ == 0);
}

Route Fabric::first_links_above(int node) const {
  const int leaf = leaf_of({node, 0});
  Route links;
  if (leaves_ > 1) links.add(leaf_links_.up(leaf, 0));
  if (pods_ > 1) links.add(pod_links_.up(pod_of(leaf), 0));
  return links;
}

// Spines and cores have 64 ports. A cable has an optic at each end, except inside a dragonfly's pod, which is copper.
FabricParts Fabric::parts() const {
  if (graph_) {
    const int64_t cables = ports_ + std::ssize(graph_->list().cables);
    return {leaves_, cables, 2 * cables};
  }
  FabricParts parts{.switches = ports_ > 0 ? leaves_ : 0, .cables = ports_, .optics = 2 * ports_};
  if (leaves_ == 1) return parts;
  int64_t uplinks = int64_t{leaves_} * uplinks_;
  // Nobody builds for more nodes than there are: half-empty leaves get fewer uplinks, or give way to one switch.
  if (leaves_per_rail_ == 1) {
    if (ports_ <= kSwitchPorts) return {1, ports_, 2 * ports_};
    uplinks = ceil_div(uplinks * (ports_ / rails_), spec_.nodes_per_leaf);
  }
  if (spec_.kind == FabricKind::kDragonfly) {
    const int64_t global = pods_ > 1 ? uplinks / 2 : 0;
    parts.cables += (leaves_per_pod_ > 1 ? uplinks / 2 : 0) + global;
    parts.optics += 2 * global;
    return parts;
  }
  const int planes = spec_.kind == FabricKind::kMultiPlane ? rails_ : 1;
  const int tiers = pods_ > planes ? 2 : 1;
  // With three tiers each uplink takes two ports of a spine and one of a core.
  parts.switches += planes * ceil_div(uplinks / planes * (2 * tiers - 1), kSwitchPorts);
  parts.cables += tiers * uplinks;
  parts.optics += 2 * uplinks * tiers;
  return parts;
}

}  // namespace gradwire
