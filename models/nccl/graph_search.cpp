#include "models/nccl/graph_search.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>

#include "sim/error.h"
#include "sim/memo.h"

// The speeds and planning capacities are those of NCCL 2.30's graph/search.cc and graph/topo.h.
namespace gradwire::nccl {
namespace {

constexpr size_t kMostChannels = 32;
constexpr int kStepsForEachSpeed = 20'000;

std::vector<double> speeds_for(int sm_version, bool leaves_island) {
  if (!leaves_island) {
    if (sm_version >= 100) return {90, 80, 70, 60, 50, 45, 40, 30, 24, 20, 19, 18, 12, 6, 3};
    if (sm_version >= 90) return {60, 50, 40, 30, 24, 20, 15, 12, 11, 6, 3};
    return {40, 30, 20, 18, 15, 12, 10, 9, 7, 6, 5, 4, 3};
  }
  if (sm_version >= 100)
    return {96, 86, 80, 48, 45.1, 42, 40, 30, 24, 22, 20, 17.5, 15, 12, 6, 3, 2.4, 1.2, 0.24, 0.12};
  if (sm_version >= 90) return {48, 45, 42, 40, 30, 24, 22, 20, 17.5, 15, 12, 6, 3, 2.4, 1.2, 0.24, 0.12};
  return {48, 30, 28, 24, 20, 18, 15, 12, 10, 9, 7, 6, 5, 4, 3, 2.4, 1.2, 0.24, 0.12};
}

double planned_nvlink_share(const Gpu& gpu) {
  return gpu.sm_version >= 100 ? 40.1 / 50 : (gpu.sm_version >= 90 ? 20.6 / 25 : 20.0 / 25);
}

// NCCL plans with what it takes a healthy link to carry.
double planned_capacity(const Cluster& cluster, const Transports& transports, const NodeSpec& node, ResourceId link) {
  const double raw = in_gigabytes_per_second(cluster.nominal_capacity(link));
  switch (cluster.kind(link)) {
    case LinkKind::kNvlink: return raw * planned_nvlink_share(node.gpu);
    case LinkKind::kPcie: return raw * 12 / in_gigabytes_per_second(pcie_x16_rate(3));
    case LinkKind::kCpuLink:
      if (node.cpu == CpuVendor::kIntel) return node.pcie_gen >= 5 ? 22 : 10;
      return node.cpu == CpuVendor::kAmd ? 16 : 6;
    case LinkKind::kRootPort: return kUnlimited;
    case LinkKind::kNic: return in_gigabytes_per_second(transports.reported_rate(cluster.nominal_capacity(link)));
    default: return raw;
  }
}

// How far a search may reach for GPUs and NICs, and whether a channel may leave by another NIC than it came in by.
struct PathLimits {
  Distance intra;
  Distance inter;
  bool crosses_nics;
};

class Search {
 public:
  Search(const Cluster& cluster, const Transports& transports, std::span<const GpuId> members, bool leaves_island);

  std::vector<GraphChannel> pack(PathLimits limits, double speed, size_t to_beat);
  // A channel within these limits, however slow.
  std::optional<GraphChannel> any_channel(PathLimits limits);
  std::vector<Gateway> nearest_nics() const;
  // Equal for searches that find the same.
  uint64_t signature() const;

 private:
  // A path between two members, or between a member and a NIC: its loads on `spare_`.
  struct TopoPath {
    Distance distance = Distance::kSys;
    Uses uses;
  };
  struct NetPaths {
    Gateway gateway;
    NetDevice nic;
    TopoPath in;
    TopoPath out;
    std::vector<Distance> from_members;  // kSys for those of other nodes.
    std::vector<bool> relays_for;        // By member.
  };
  // A member that a channel may go on to. The least goes first.
  struct Candidate {
    bool is_exit;
    Distance distance;
    double fullness;
    int offset;

    auto operator<=>(const Candidate&) const = default;
  };

  TopoPath topo_path(Distance distance, std::initializer_list<const Leg*> legs);
  void add_nets(int member);
  const TopoPath& hop(int from, int to) const { return hops_[from * members_.size() + to]; }
  bool take(const TopoPath& path);
  void give_back(const TopoPath& path);
  double room_on(const TopoPath& path) const;
  double channels_fitting(const std::map<ResourceId, double>& rooms) const;
  double channels_passed_on_by(int from) const;
  size_t most_channels() const;
  bool is_over() const { return best_.size() >= bound_ || steps_left_ <= 0; }

  bool has_exit(const NetPaths& entry) const;
  void begin_channel();
  void extend();
  void close_channel();
  void leave_by(const NetPaths& net, const TopoPath& relay);

  const Cluster& cluster_;
  const Transports& transports_;
  std::span<const GpuId> members_;
  std::map<ResourceId, ResourceId> numbers_;
  std::vector<double> spare_;
  std::vector<TopoPath> hops_;
  std::vector<NetPaths> nets_;  // Each member with each NIC of its node, its own NIC first.

  PathLimits limits_{};
  double speed_ = 0;
  size_t bound_ = 0;
  int steps_left_ = 0;
  std::vector<GraphChannel> channels_;
  std::vector<GraphChannel> best_;
  std::vector<const NetPaths*> entries_;  // By channel.
  std::vector<Candidate> candidates_;     // Of all the calls of extend() that are under way.
};

Search::Search(const Cluster& cluster, const Transports& transports, std::span<const GpuId> members, bool leaves_island)
    : cluster_(cluster), transports_(transports), members_(members) {
  Path path;
  for (const GpuId from : members) {
    for (const GpuId to : members) {
      path.clear();
      if (from != to) transports.local_path(from, to, {}, path);
      hops_.push_back(
          topo_path(from == to ? Distance::kNvl : transports.distance(from, to), {&path.store, &path.load}));
    }
  }
  for (int member = 0; leaves_island && member < std::ssize(members); ++member) add_nets(member);
  if (leaves_island && nets_.empty()) {
    throw InputError(
        fmt::format("rank {} is cut off: node {} has no live NIC; see cluster.faults and cluster.node.nics",
                    members.front(), cluster.node_of(members.front())));
  }
}

Search::TopoPath Search::topo_path(Distance distance, std::initializer_list<const Leg*> legs) {
  TopoPath path{distance};
  const NodeSpec& node = cluster_.node(cluster_.node_of(members_.front())).spec();
  for (const Leg* leg : legs) {
    // The ports of a fused NIC share its traffic.
    const auto ports =
        std::ranges::count(leg->uses, LinkKind::kNic, [&](const Use& use) { return cluster_.kind(use.resource); });
    for (const Use& use : leg->uses) {
      const auto [entry, is_new] = numbers_.try_emplace(use.resource, spare_.size());
      if (is_new) spare_.push_back(planned_capacity(cluster_, transports_, node, use.resource));
      path.uses.push_back(
          {entry->second, cluster_.kind(use.resource) == LinkKind::kNic ? 1.0 / static_cast<double>(ports) : 1});
    }
  }
  merge_repeats(path.uses);
  return path;
}

void Search::add_nets(int member) {
  const GpuId gpu = members_[member];
  const int node = cluster_.node_of(gpu);
  const NodeSpec& spec = cluster_.node(node).spec();
  std::vector<NetDevice> nics = transports_.live_nics(node);
  const int own_port = cluster_.index_in_node(gpu) * spec.nics / spec.gpus;
  std::ranges::sort(nics, {}, [&](NetDevice nic) {
    return std::pair(transports_.distance(gpu, nic),
                     (nic.first_port + nic.ports - 1 - own_port + spec.nics) % spec.nics);
  });
  Path path;
  for (const NetDevice nic : nics) {
    NetPaths net{{member, nic.first_port, nic.ports}, nic};
    transports_.path_from_switch({gpu, nic}, 1, path);
    net.in = topo_path(transports_.distance(gpu, nic), {&path.wire, &path.load});
    transports_.path_to_switch({gpu, nic}, 1, path);
    net.out = topo_path(net.in.distance, {&path.store, &path.wire});
    for (const GpuId other : members_) {
      net.from_members.push_back(cluster_.node_of(other) == node ? transports_.distance(other, nic) : Distance::kSys);
      net.relays_for.push_back(transports_.can_relay(other, gpu, nic));
    }
    nets_.push_back(std::move(net));
  }
}

std::vector<Gateway> Search::nearest_nics() const {
  std::vector<Gateway> nearest;
  for (int member = 0; !nets_.empty() && member < std::ssize(members_); ++member) {
    const auto own = std::ranges::find(nets_, member, [](const NetPaths& net) { return net.gateway.member; });
    nearest.push_back(own == nets_.end() ? nets_.front().gateway : own->gateway);
    if (own == nets_.end()) continue;
    // A GPU with several NICs to itself spreads its channels over them, which loads them as if they were one.
    const NodeSpec& spec = cluster_.node(own->nic.node).spec();
    Gateway& all = nearest.back();
    for (auto next = own + 1; next != nets_.end() && all.ports + next->nic.ports <= spec.nics / spec.gpus; ++next) {
      const bool follows = next->gateway.member == member && next->nic.first_port == all.first_port + all.ports;
      if (!follows || next->in.distance != own->in.distance) break;
      all.ports += next->nic.ports;
    }
  }
  return nearest;
}

uint64_t Search::signature() const {
  uint64_t hash = hash_of(members_.size(), nets_.size());
  const auto add_path = [&](const TopoPath& path) {
    hash = hash_of(hash, path.distance);
    for (const Use& use : path.uses) hash = hash_of(hash + use.resource, use.coefficient, spare_[use.resource]);
  };
  for (const GpuId gpu : members_) hash = hash_of(hash, cluster_.node_of(gpu) - cluster_.node_of(members_.front()));
  std::ranges::for_each(hops_, add_path);
  for (const NetPaths& net : nets_) {
    hash = hash_of(hash, net.gateway.member, net.nic.first_port, net.nic.ports);
    add_path(net.in);
    add_path(net.out);
    for (size_t member = 0; member < members_.size(); ++member)
      hash = hash_of(hash, net.from_members[member], net.relays_for[member]);
  }
  return hash;
}

double Search::room_on(const TopoPath& path) const {
  double room = kUnlimited;
  for (const Use& use : path.uses) room = std::min(room, spare_[use.resource] / use.coefficient);
  return room + 1e-6;
}

bool Search::take(const TopoPath& path) {
  if (room_on(path) < speed_) return false;
  for (const Use& use : path.uses) spare_[use.resource] -= speed_ * use.coefficient;
  return true;
}

void Search::give_back(const TopoPath& path) {
  for (const Use& use : path.uses) spare_[use.resource] += speed_ * use.coefficient;
}

double Search::channels_fitting(const std::map<ResourceId, double>& rooms) const {
  double count = 0;
  for (const auto& [link, room] : rooms) count += std::floor(room / speed_);
  return count;
}

double Search::channels_passed_on_by(int from) const {
  std::map<ResourceId, double> rooms;
  for (int to = 0; to < std::ssize(members_); ++to) {
    const TopoPath& path = hop(from, to);
    if (from == to || path.distance > limits_.intra) continue;
    // Hops through NVSwitch or PCIe all start on the GPU's one port.
    const bool is_direct = path.distance == Distance::kNvl && path.uses.size() == 1;
    double& room = rooms[is_direct ? to + 2 : (path.distance == Distance::kNvl ? 0 : 1)];
    room = std::max(room, room_on(path));
  }
  return channels_fitting(rooms);
}

// No more channels fit than can come in by the NICs, or than the GPUs can pass on.
size_t Search::most_channels() const {
  double most = kMostChannels;
  std::map<ResourceId, double> rooms;
  for (const NetPaths& net : nets_) {
    double& room = rooms[net.nic.node * 1024 + net.nic.first_port];
    if (net.in.distance <= limits_.inter) room = std::max(room, room_on(net.in));
  }
  if (!nets_.empty()) most = std::min(most, channels_fitting(rooms));
  // A ring's last GPU need not pass anything on if it has a NIC of its own to leave by.
  const bool all_pass_on = nets_.empty() || limits_.inter == Distance::kPxn;
  const auto hops = static_cast<double>(members_.size() - 1);
  double hops_that_fit = 0;
  for (int from = 0; hops > 0 && from < std::ssize(members_); ++from) {
    const double passed_on = channels_passed_on_by(from);
    hops_that_fit += passed_on;
    if (all_pass_on) most = std::min(most, passed_on);
  }
  return static_cast<size_t>(hops > 0 ? std::min(most, hops_that_fit / hops) : most);
}

std::vector<GraphChannel> Search::pack(PathLimits limits, double speed, size_t to_beat) {
  limits_ = limits;
  speed_ = speed;
  bound_ = most_channels();
  steps_left_ = kStepsForEachSpeed;
  best_.clear();
  if (bound_ > to_beat) begin_channel();
  return best_;
}

std::optional<GraphChannel> Search::any_channel(PathLimits limits) {
  limits_ = limits;
  speed_ = 0;
  bound_ = 1;
  steps_left_ = kStepsForEachSpeed;
  best_.clear();
  begin_channel();
  return best_.empty() ? std::nullopt : std::optional(best_.front());
}

// Spares the search every order of the GPUs when none can end at a NIC.
bool Search::has_exit(const NetPaths& entry) const {
  return std::ranges::any_of(nets_, [&](const NetPaths& net) {
    const bool is_same_nic = net.nic.node == entry.nic.node && net.nic.first_port == entry.nic.first_port;
    const bool can_be_last = net.gateway.member != entry.gateway.member || members_.size() == 1;
    return (is_same_nic || limits_.crosses_nics) && net.out.distance <= limits_.inter && room_on(net.out) >= speed_ &&
           (can_be_last || limits_.inter == Distance::kPxn);
  });
}

void Search::begin_channel() {
  if (channels_.size() > best_.size()) best_ = channels_;
  if (is_over()) return;
  if (nets_.empty()) {
    channels_.push_back({{0}});
    extend();
    channels_.pop_back();
    return;
  }
  // The emptiest NIC first, through the member that has led fewest channels.
  std::vector<std::tuple<int64_t, Distance, int64_t, const NetPaths*>> nets;
  for (const NetPaths& net : nets_) {
    if (net.in.distance > limits_.inter) continue;
    const auto uses_nic = [&](const NetPaths* entry) {
      return entry->nic.first_port == net.nic.first_port && entry->nic.node == net.nic.node;
    };
    const auto is_led = [&](const NetPaths* entry) { return entry->gateway.member == net.gateway.member; };
    nets.emplace_back(std::ranges::count_if(entries_, uses_nic), net.in.distance,
                      std::ranges::count_if(entries_, is_led), &net);
  }
  std::ranges::sort(nets);
  steps_left_ -= static_cast<int>(nets.size() * channels_.size()) / 8;
  for (const auto& [users, distance, led, net] : nets) {
    if (is_over() || !has_exit(*net) || !take(net->in)) continue;
    channels_.push_back({{net->gateway.member}, net->gateway});
    entries_.push_back(net);
    extend();
    entries_.pop_back();
    channels_.pop_back();
    give_back(net->in);
  }
}

void Search::extend() {
  const int count = static_cast<int>(members_.size());
  const size_t current = channels_.size() - 1;
  if (std::ssize(channels_[current].order) == count) return close_channel();
  --steps_left_;
  const int last = channels_[current].order.back();
  const auto member_at = [&](int offset) { return last + offset - (last + offset < count ? 0 : count); };
  const size_t first = candidates_.size();
  for (int offset = 1; offset < count; ++offset) {
    const int member = member_at(offset);
    const TopoPath& path = hop(last, member);
    if (path.distance > limits_.intra || std::ranges::count(channels_[current].order, member) > 0) continue;
    // Keep a GPU that shares the entry's PCIe switch for the way out. Direct links are used emptiest first.
    const bool is_exit = !nets_.empty() && path.distance == Distance::kNvl &&
                         entries_.back()->from_members[member] <= std::min(limits_.inter, Distance::kPhb);
    candidates_.push_back({is_exit, path.distance, path.uses.size() == 1 ? -room_on(path) : 0, offset});
  }
  std::ranges::sort(std::span(candidates_).subspan(first));
  for (size_t next = first; next < candidates_.size() && !is_over(); ++next) {
    const int member = member_at(candidates_[next].offset);
    if (!take(hop(last, member))) continue;
    channels_[current].order.push_back(member);
    extend();
    channels_[current].order.pop_back();
    give_back(hop(last, member));
  }
  candidates_.resize(first);
}

void Search::close_channel() {
  const int first = channels_.back().order.front();
  const int last = channels_.back().order.back();
  if (nets_.empty()) {
    if (hop(last, first).distance > limits_.intra || !take(hop(last, first))) return;
    begin_channel();
    give_back(hop(last, first));
    return;
  }
  const Gateway entry = channels_.back().entry;
  for (const NetPaths& net : nets_) {
    const int member = net.gateway.member;
    const bool is_entry_nic =
        net.nic.first_port == entry.first_port && net.nic.node == cluster_.node_of(members_[first]);
    if (is_over() || net.out.distance > limits_.inter || !(is_entry_nic || limits_.crosses_nics)) continue;
    const bool relays = limits_.inter == Distance::kPxn && net.relays_for[last];
    if (member == last || relays) leave_by(net, hop(last, member));
  }
}

void Search::leave_by(const NetPaths& net, const TopoPath& relay) {
  if (!take(relay)) return;
  if (take(net.out)) {
    channels_.back().exit = net.gateway;
    begin_channel();
    give_back(net.out);
  }
  give_back(relay);
}

std::vector<PathLimits> limits_in_order(const Settings& settings, bool leaves_island) {
  const bool may_cross = leaves_island && settings.flag("NCCL_CROSS_NIC", true);
  std::vector<PathLimits> all_limits;
  for (const Distance intra : {Distance::kNvl, Distance::kPix, Distance::kPhb, Distance::kSys}) {
    all_limits.push_back({intra, Distance::kPix, false});
    if (!leaves_island) continue;
    all_limits.push_back({intra, Distance::kPxn, false});
    if (may_cross) all_limits.push_back({intra, Distance::kPix, true});
    for (const Distance inter : {Distance::kPhb, Distance::kSys}) {
      all_limits.push_back({intra, inter, false});
      if (may_cross) all_limits.push_back({intra, inter, true});
    }
  }
  return all_limits;
}

// Replaces the graph's channels if, within these limits, some speed gives more in total.
void improve_channels(Search& search, PathLimits limits, const std::vector<double>& speeds, TopoGraph& graph) {
  for (const double speed : speeds) {
    if (speed < 0.49 * graph.speed) break;
    const double total = graph.speed * static_cast<double>(graph.channels.size());
    std::vector<GraphChannel> channels = search.pack(limits, speed, static_cast<size_t>(total / speed + 1e-9));
    if (speed * static_cast<double>(channels.size()) <= total + 1e-9) continue;
    graph.channels = std::move(channels);
    graph.speed = speed;
    graph.intra = limits.intra;
    graph.inter = limits.inter;
  }
}

// Takes the tightest limits within which there is any channel.
void find_channels(Search& search, const std::vector<PathLimits>& all_limits, const std::vector<double>& speeds,
                   TopoGraph& graph) {
  for (auto limits = all_limits.begin(); limits != all_limits.end(); ++limits) {
    const std::optional<GraphChannel> any = search.any_channel(*limits);
    if (!any) continue;
    graph.intra = limits->intra;
    graph.inter = limits->inter;
    improve_channels(search, *limits, speeds, graph);
    // A ring that leaves by another NIC needs no relay, and so finds more where NVLink is the limit.
    if (limits->inter == Distance::kPxn && std::next(limits)->crosses_nics)
      improve_channels(search, *std::next(limits), speeds, graph);
    // Links slower than NCCL's least speed still get one channel.
    if (graph.channels.empty()) {
      graph.channels = {*any};
      graph.speed = speeds.back();
    }
    return;
  }
}

// What a GPU can send to the others of its island.
double planned_nvlink(const NodeSpec& node, const TopoGraph& graph, size_t members) {
  if (graph.intra != Distance::kNvl) return 0;
  const double all = in_gigabytes_per_second(node.gpu.nvlink_rate) * node.gpu.nvlinks * planned_nvlink_share(node.gpu);
  return node.interconnect == Interconnect::kNvswitch
             ? all
             : all * (static_cast<double>(members) - 1) / std::max(1, node.gpus - 1);
}

double fastest_within(const std::vector<double>& speeds, double limit) {
  const auto found = std::ranges::find_if(speeds, [&](double speed) { return speed <= limit + 1e-6; });
  return found == speeds.end() ? speeds.back() : *found;
}

void find_heads(const Cluster& cluster, const Transports& transports, std::span<const GpuId> members,
                const std::vector<double>& speeds, double nvlink, TopoGraph& graph) {
  double limit = kUnlimited;
  for (int member = 0; member < std::ssize(members) && graph.heads.size() < kMostChannels; ++member) {
    const Gateway own = graph.nearest.empty() ? Gateway{member} : graph.nearest[member];
    const int node = cluster.node_of(members[member]);
    const bool is_taken = !graph.nearest.empty() && std::ranges::any_of(graph.heads, [&](Gateway head) {
      return head.first_port == own.first_port && cluster.node_of(members[head.member]) == node;
    });
    if (is_taken || own.member != member) continue;
    graph.heads.push_back(own);
    if (!graph.nearest.empty())
      limit = in_gigabytes_per_second(transports.reported_rate(cluster.node(node).spec().nic_rate)) * own.ports;
  }
  // Each head draws on every GPU's port once, and on its own twice.
  graph.head_speed = fastest_within(speeds, std::min(limit, nvlink / static_cast<double>(graph.heads.size() + 1)));
}

}  // namespace

TopoGraph search_graph(const Cluster& cluster, const Transports& transports, const Settings& settings,
                       std::span<const GpuId> members, bool leaves_island, Memo* memo) {
  const NodeSpec& node = cluster.node(cluster.node_of(members.front())).spec();
  const std::vector<double> speeds = speeds_for(node.gpu.sm_version, leaves_island);
  Search search(cluster, transports, members, leaves_island);
  const std::vector<PathLimits> limits = limits_in_order(settings, leaves_island);
  TopoGraph graph = recalled(memo, hash_of(search.signature(), node.gpu.sm_version, limits.size()), [&] {
    TopoGraph found;
    find_channels(search, limits, speeds, found);
    return found;
  });
  graph.is_switched =
      node.interconnect == Interconnect::kNvswitch && transports.uses_nvlink(members.front(), members.back());
  graph.nearest = search.nearest_nics();
  if (graph.channels.empty()) {
    throw InputError(fmt::format(
        "rank {} is cut off: NCCL finds no ring through its node; see cluster.faults and nccl.env", members.front()));
  }

  const double nvlink = planned_nvlink(node, graph, members.size());
  find_heads(cluster, transports, members, speeds, nvlink, graph);

  // One thread block cannot fill a fast channel, so NCCL lays it twice.
  const bool has_enough = node.gpu.sm_version > 80 && graph.speed < 50 && graph.channels.size() > 4;
  if (graph.speed >= 25 && !has_enough) {
    const size_t count = graph.channels.size();
    for (size_t i = 0; i < count && graph.channels.size() < kMostChannels; ++i)
      graph.channels.push_back(graph.channels[i]);
    graph.speed /= 2;
  }
  const double per_channel = members.size() == 1 ? kUnlimited : nvlink / static_cast<double>(graph.channels.size());
  graph.tree_speed = leaves_island
                         ? std::max(graph.speed, fastest_within(speeds, std::min(2 * graph.speed, per_channel)))
                         : graph.speed;
  return graph;
}

}  // namespace gradwire::nccl
