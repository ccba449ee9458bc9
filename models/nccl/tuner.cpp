#include "models/nccl/tuner.h"

#include <algorithm>
#include <bit>

#include "models/nccl/plugins.h"

// Every number here is from NCCL's graph/tuning.cc: release 2.30.7, or the older one named. A release between two
// that we know takes the values of the earlier.
namespace gradwire::nccl {
namespace {

using ByProtocol = std::array<double, 3>;
using Caps = Tuner::Caps;

constexpr size_t kBlackwell = 3;

constexpr Caps kLlCaps{{{39, 39, 20.4}, {87.7, 22.5, 19}, {141, 45, 35}, {282, 90, 70}}};
constexpr Caps kRingLl128Caps{{{20, 20, 20}, {20, 20, 20}, {36.7, 36.7, 36.7}, {40, 40, 40}}};
constexpr Caps kTreeLl128Caps{{{20, 20, 20}, {20, 20, 20}, {36.7, 36.7, 29}, {55.6, 31.67, 20}}};
constexpr Caps kTreeCaps{{{26.5, 18.5, 10}, {24, 23.6, 17.8}, {38.7, 41.4, 36}, {70, 42.8, 24}}};
constexpr Caps kNvlsTreeCaps{{{0, 0, 0}, {0, 0, 0}, {0, 57.7, 45.5}, {0, 96, 80}}};

// By protocol, and by size in doublings from 64 B.
constexpr std::array<std::array<double, 23>, 3> kTreeCorrections{
    {{1, 1, 1, 1, .9, .8, .7, .7, .7, .7, .6, .5, .4, .4, .5, .6, .7, .8, .9, 1, 1, 1, 1},
     {1, 1, 1, 1, 1, .9, .8, .8, .8, .7, .6, .6, .6, .6, .6, .6, .8, .9, .9, .9, .9, 1, 1},
     {.9, .9, .9, .9, .9, .9, .9, .8, .7, .6, .6, .5, .5, .5, .5, .6, .7, .8, .7, .7, .8, .9, .9}}};

struct Latencies {
  double base;
  double nvlink;
  double pcie;
  double network;
};

Latencies tree_latencies(const Settings& settings, Protocol protocol) {
  if (protocol == Protocol::kLl) return {6.8, 0.6, 1, 5};
  if (protocol == Protocol::kLl128) return {14, 1.25, 1.9, 8.5};
  if (settings.since(23)) return {8.4, 4, 4, 14};
  if (settings.since(18) && !settings.since(19)) return {0, 4, 6, 14};
  return {0, 28, 28, settings.since(8) ? 28.0 : 50.0};
}

Latencies ring_latencies(const Settings& settings, Protocol protocol) {
  if (protocol == Protocol::kLl) return {settings.since(18) ? 6.6 : 3.6, 0.6, 1, 2.7};
  if (protocol == Protocol::kLl128) return {settings.since(18) ? 14.0 : 10.0, 1.9, 2.5, 4};
  return {8.4, 3.4, 5.7, settings.since(18) ? 14 : (settings.since(12) ? 28 : 9.6)};
}

Latencies latencies_of(const Settings& settings, Method method) {
  switch (method.algorithm) {
    case Algorithm::kTree: return tree_latencies(settings, method.protocol);
    case Algorithm::kCollNetDirect: return {0, 3.7, 3.7, 31};
    case Algorithm::kCollNetChain: return {0, 2.8, 2.8, 30};
    case Algorithm::kNvls: return {0, 25, 0, 18};
    case Algorithm::kNvlsTree: return {0, 25, 0, settings.since(28) ? 20.9 : 14};
    case Algorithm::kPat: return {8, 4, 4, 14};
    default: return ring_latencies(settings, method.protocol);
  }
}

// NCCL counts 100 Gb/s as 12 GB/s.
double head_nic_speed(const Cluster& cluster, const Communicator& comm) {
  const Rate port = cluster.node(cluster.node_of(comm.gpus.front())).spec().nic_rate;
  return 12 * (port / gigabits_per_second(100)) * comm.islands.front().graph->heads.front().ports;
}

}  // namespace

bool has_balanced_tree(const Communicator& comm) {
  // A ring that leaves by its entry's NIC without a relay has found a second GPU beside that NIC.
  const GraphChannel& graph_channel = comm.islands.front().graph->channels.front();
  return comm.nodes() == 1 || comm.most_members == 1 ||
         (comm.inter != Distance::kPxn && graph_channel.entry.first_port == graph_channel.exit.first_port);
}

Tuner::Tuner(const Cluster& cluster, const Settings& settings, const Communicator& comm)
    : settings_(settings),
      comm_(comm),
      is_amd_(cluster.node(cluster.node_of(comm.gpus.front())).spec().cpu == CpuVendor::kAmd),
      has_balanced_tree_(has_balanced_tree(comm)),
      nic_latency_us_(declared_latency_us(cluster, comm.gpus.front())),
      head_nic_speed_(head_nic_speed(cluster, comm)),
      generation_(std::clamp(comm.sm_version / 10 - 7, 0, 3)),
      scale_(std::min(comm.nodes(), 3) - 1),
      per_node_(1.0 * comm.ranks() / comm.nodes()),
      levels_(std::bit_width(static_cast<unsigned>(comm.nodes())) - 1) {}

double Tuner::ring_latency_us(Op op, Protocol protocol, double inside, double across) const {
  const int n = comm_.ranks();
  const int nodes = comm_.nodes();
  if (op == Op::kBroadcast || op == Op::kReduce) return nodes > 1 ? n * across : inside;
  if (nodes > 1) inside = std::max(inside, (is_amd_ ? 2.0 : 1.0) * (protocol == Protocol::kSimple ? 3 : 1));
  if (op != Op::kAllReduce) return (n - nodes) * inside + (nodes - 1) * across;
  const bool counts_every_node = nodes > 1 && settings_.since(12) && !settings_.since(23);
  const int crossings = std::min(2 * (n - 1), 2 * (counts_every_node ? nodes : nodes - 1));
  return (2 * (n - 1) - crossings) * inside + crossings * across;
}

double Tuner::latency_us(Op op, Method method) const {
  const Latencies table = latencies_of(settings_, method);
  const bool borrows_from_tree = method.algorithm == Algorithm::kRing && comm_.most_members == 1;
  const double inside = comm_.intra == Distance::kNvl ? table.nvlink : table.pcie;
  const double across = (borrows_from_tree ? tree_latencies(settings_, method.protocol) : table).network +
                        nic_latency_us_ * (method.protocol == Protocol::kSimple ? 2 : 1);
  const double chain = per_node_ - 1;
  switch (method.algorithm) {
    case Algorithm::kTree: return table.base + 2 * (chain * inside + levels_ * across);
    case Algorithm::kCollNetDirect: return 2 * (std::min(1.0, chain) * inside + 0.4 * chain) + across;
    case Algorithm::kCollNetChain: return 2 * chain * inside + across;
    case Algorithm::kNvls: return inside + (comm_.nodes() > 1 ? across : 0);
    case Algorithm::kNvlsTree: return inside + 2 * levels_ * across;
    case Algorithm::kPat: return table.base + levels_ * across / 3.5 + 2.8 * comm_.ranks();
    default: return table.base + ring_latency_us(op, method.protocol, inside, across);
  }
}

// Blackwell's were twice Hopper's until they were measured.
double Tuner::cap(const Caps& caps) const {
  return generation_ == kBlackwell && !settings_.since(28) ? 2 * caps[kBlackwell - 1][scale_]
                                                           : caps[generation_][scale_];
}

// Across nodes NCCL picks this column by the CPU's vendor.
double Tuner::ll_cap() const { return kLlCaps[comm_.nodes() == 1 ? generation_ : (is_amd_ ? 1 : 0)][scale_]; }

double Tuner::tree_bus_bandwidth(Protocol protocol) const {
  const double graph = comm_.graph_channels * (comm_.nodes() <= 2 ? comm_.tree_speed : comm_.speed);
  double bus = std::min(0.92 * graph, comm_.graph_channels * cap(kTreeCaps));
  if (protocol == Protocol::kLl) bus = std::min(bus / 3.8, ll_cap());
  if (protocol == Protocol::kLl128) {
    bus = std::min(bus * (comm_.nodes() == 1 ? 7.0 / 9 : 120.0 / 128), comm_.graph_channels * cap(kTreeLl128Caps));
  }
  return has_balanced_tree_ ? bus : 0.85 * bus;
}

double Tuner::nvls_bus_bandwidth(Op op, Algorithm algorithm) const {
  const double heads = comm_.heads;
  if (!settings_.since(28)) {
    const bool sends_twice = algorithm == Algorithm::kNvlsTree && comm_.nodes() > 2;
    return heads * (sends_twice ? std::min(comm_.head_speed, head_nic_speed_ / 2) : comm_.head_speed);
  }
  double each = comm_.head_speed * (comm_.sm_version >= 100 ? 0.74 : 0.85) * (heads - 1) / heads;
  each *= op == Op::kAllReduce ? 2 : (per_node_ - 1) / per_node_;
  if (algorithm == Algorithm::kNvlsTree) {
    each = std::min({each, comm_.head_speed * (comm_.nodes() <= 2 ? 2 : 1), kNvlsTreeCaps[generation_][scale_]});
  }
  return heads * each;
}

double Tuner::bus_bandwidth(Op op, Method method) const {
  const double graph = comm_.graph_channels * comm_.speed;
  const double inside = comm_.graph_channels * comm_.tree_speed;
  switch (method.algorithm) {
    case Algorithm::kTree: return tree_bus_bandwidth(method.protocol);
    case Algorithm::kCollNetDirect:
      if (op != Op::kAllReduce) return per_node_ * std::min(inside, 0.9 * graph) / comm_.heads;
      return 2 * inside / (1 + per_node_ / comm_.heads) * (comm_.sm_version >= 90 ? 0.85 : 1);
    case Algorithm::kCollNetChain: return inside;
    case Algorithm::kNvls:
    case Algorithm::kNvlsTree: return nvls_bus_bandwidth(op, method.algorithm);
    case Algorithm::kPat: return (settings_.since(24) ? 0.75 : 0.85) * graph;
    default: break;
  }
  if (method.protocol == Protocol::kLl) {
    const bool copies_only = comm_.nodes() == 1 && op != Op::kAllReduce && op != Op::kReduce;
    return std::min(graph / (settings_.since(21) ? 2 : (copies_only ? 3 : 4)), ll_cap());
  }
  if (method.protocol == Protocol::kSimple) return graph;
  return std::min(graph * (!settings_.since(23) && per_node_ < 2 ? 0.7 : 0.92),
                  comm_.graph_channels * cap(kRingLl128Caps));
}

double Tuner::bandwidth_gbps(Op op, Method method) const {
  const double bus = bus_bandwidth(op, method);
  if (method.algorithm == Algorithm::kRing) return bus / bus_factor(op, comm_.ranks());
  const bool is_nvls = method.algorithm == Algorithm::kNvls || method.algorithm == Algorithm::kNvlsTree;
  if (is_nvls && !settings_.since(28)) return bus * 5 / 6;
  if (op != Op::kAllReduce) return bus;
  return is_nvls ? bus / bus_factor(op, comm_.ranks()) : bus / 2;
}

double Tuner::correction(Bytes size, Method method) const {
  const bool corrects_nvls_tree = method.algorithm == Algorithm::kNvlsTree && generation_ == kBlackwell &&
                                  !comm_.is_grace_blackwell && settings_.since(29, 2);
  if (method.algorithm != Algorithm::kTree && !corrects_nvls_tree) return 1;
  const size_t doublings = std::max<int>(1, std::bit_width(static_cast<uint64_t>(size.count() / 64))) - 1;
  const auto& corrections = kTreeCorrections[static_cast<size_t>(method.protocol)];
  if (doublings < corrections.size()) return corrections[doublings];
  return corrects_nvls_tree && doublings == corrections.size() ? corrections.back() : 1;
}

double Tuner::estimate_us(Call call, Method method) const {
  double latency = latency_us(call.op, method);
  const double bandwidth = bandwidth_gbps(call.op, method) * correction(call.size, method);
  if (method == Method{Algorithm::kRing, Protocol::kSimple} && call.op == Op::kAllReduce && comm_.nodes() > 1 &&
      call.size.real() / comm_.channels / comm_.ranks() >= 64) {
    latency *= comm_.sm_version < 80 ? 1.9 : 1.4;
  }
  return latency + call.size.real() / (1000 * bandwidth);
}

}  // namespace gradwire::nccl
