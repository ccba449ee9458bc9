#include "models/congestion/queue.h"

#include <algorithm>
#include <cmath>

#include "models/nccl/chunking.h"

namespace gradwire {
namespace {

// Loads that differ by less count as equal.
constexpr double kLeastOverload = 1.02;
// A channel runs a batch of this many sends at once.
constexpr int kSendsOfBatch = 8;

bool is_tree(nccl::Algorithm algorithm) {
  return algorithm == nccl::Algorithm::kTree || algorithm == nccl::Algorithm::kNvlsTree;
}

// Seconds for each byte of the busiest connection.
struct Paces {
  Use fullest;         // Of the ports and cables.
  double network = 0;  // There.
  double senders = 0;  // At the fullest link inside a node, or at a port if all were as fast as the fastest.
  double line_rate = 0;
  int links = 0;           // That are about as full as the fullest,
  double share_there = 0;  // and the share of all crossings between nodes that take those.
};

Paces paces_of(const Cluster& cluster, const Uses& uses) {
  const auto pace_of = [&](const Use& use) { return use.coefficient / cluster.capacity(use.resource).count(); };
  const auto is_network = [&](const Use& use) {
    return cluster.kind(use.resource) == LinkKind::kNic || cluster.kind(use.resource) == LinkKind::kFabric;
  };
  Paces paces;
  double most_on_port = 0;
  double on_all_ports = 0;
  for (const Use& use : uses) {
    if (!is_network(use)) {
      paces.senders = std::max(paces.senders, pace_of(use));
      continue;
    }
    if (pace_of(use) > paces.network) paces.fullest = use, paces.network = pace_of(use);
    if (cluster.kind(use.resource) != LinkKind::kNic) continue;
    on_all_ports += use.coefficient;
    most_on_port = std::max(most_on_port, use.coefficient);
    paces.line_rate = std::max(paces.line_rate, cluster.capacity(use.resource).count());
  }
  if (paces.line_rate > 0) paces.senders = std::max(paces.senders, most_on_port / paces.line_rate);
  // A crossing takes two ports, and two links of each tier that it passes.
  for (const Use& use : uses) {
    if (!is_network(use) || pace_of(use) * kLeastOverload <= paces.network) continue;
    ++paces.links;
    paces.share_there += use.coefficient / on_all_ports;
  }
  return paces;
}

int batches_of(const KernelPlan& plan) {
  if (plan.call.op != Op::kAllToAll) return 1;
  const int channels = nccl::p2p_channels(plan.hardware.settings, plan.comm());
  return static_cast<int>(
      ceil_div(plan.comm().ranks() - 1, std::max(1, kSendsOfBatch * channels / plan.choice.channels)));
}

double flows_of_connection(const KernelPlan& plan) {
  const nccl::Hardware& hardware = plan.hardware;
  const int channels = plan.choice.method.algorithm == nccl::Algorithm::kP2p ? plan.choice.channels : 1;
  if (!is_verbs(hardware.cluster.spec().transport)) return channels;
  const std::vector<NetDevice> nics = hardware.transports.live_nics(hardware.cluster.node_of(plan.comm().gpus.front()));
  const int64_t pairs = hardware.settings.integer("NCCL_IB_QPS_PER_CONNECTION", 1, 1, 128);
  return static_cast<double>(pairs * channels * (nics.empty() ? 1 : nics.front().ports));
}

double bytes_for_payload(const KernelPlan& plan) {
  const Cluster& cluster = plan.hardware.cluster;
  const Transport transport = cluster.spec().transport;
  const char* const header = is_kernel_tcp(transport)        ? "socket.header"
                             : transport == Transport::kRoce ? "roce.header"
                                                             : "infiniband.header";
  const double framing = 1 + plan.hardware.constants.bytes(header) / cluster.fabric().spec().mtu;
  const nccl::Protocol protocol = plan.choice.method.protocol;
  return framing * (protocol == nccl::Protocol::kLl ? 2 : protocol == nccl::Protocol::kLl128 ? 128.0 / 120 : 1);
}

// A port may hold a share of the buffer that is free, so n full ports hold n share / (1 + n share) of all of it.
double bytes_of_full_ports(double ports, const Constants& constants) {
  const double shares = std::max(1.0, ports) * constants.number("packet.buffer_share");
  return constants.bytes("packet.switch_buffer").real() * shares / (1 + shares);
}

}  // namespace

std::optional<StandingQueue> standing_queue(const KernelPlan& plan, const LinkLoads& loads) {
  const Cluster& cluster = plan.hardware.cluster;
  const Paces paces = paces_of(cluster, loads.uses);
  if (paces.line_rate == 0) return std::nullopt;
  double overload = paces.network / paces.senders;
  // A parent's two children send at once. DCQCN eases them apart at next to no cost, but TCP goes on until it drops.
  const bool fans_in = is_tree(plan.choice.method.algorithm) && plan.comm().nodes() > 2;
  if (fans_in && is_kernel_tcp(cluster.spec().transport) && overload * kLeastOverload > 1)
    overload = std::max(overload, 2.0);
  if (overload < kLeastOverload) return std::nullopt;

  const Op op = plan.call.op;
  const Chunking& chunking = plan.chunking;
  const bool goes_round =
      plan.choice.method.algorithm == nccl::Algorithm::kRing && op != Op::kBroadcast && op != Op::kReduce;
  const double chunks = goes_round ? loads.busiest : 1;
  const double connections =
      paces.fullest.coefficient * loads.busiest / chunks * loads.efficiency / bytes_for_payload(plan);
  const double all_flows = std::max(1.0, connections * flows_of_connection(plan));
  const double bytes = paces.fullest.coefficient * loads.busiest * chunking.bytes() / all_flows;
  const double slices = chunks * static_cast<double>(chunking.rounds * chunking.slices);
  double under_way = std::min<double>(slices, nccl::window_for(op, plan.choice.method));
  if (goes_round) {
    // A ring holds one chunk for each rank, and they gather before its slowest crossings.
    const double slowest = std::max(1.0, std::min(1.0, paces.share_there) * plan.comm().nodes());
    under_way = std::min(under_way, static_cast<double>(plan.comm().ranks() * chunking.slices) / slowest);
  }
  const bool is_bundle = cluster.kind(paces.fullest.resource) == LinkKind::kFabric &&
                         cluster.fabric().repeats_itself() && cluster.spec().faults.empty();
  const int batches = static_cast<int>(std::min<double>(batches_of(plan), all_flows));
  return StandingQueue{.capacity = cluster.capacity(paces.fullest.resource).count(),
                       .line_rate = paces.line_rate,
                       .overload = overload,
                       .flows = all_flows / batches,
                       .batches = batches,
                       .bytes = bytes,
                       .window = bytes * under_way / slices,
                       .links = paces.links,
                       .cable_delay = cable_delay(cluster, paces.fullest.resource),
                       .share = is_bundle && op == Op::kAllToAll ? std::min(1.0, paces.share_there) : 1,
                       .is_recurring = !plan.call.is_benchmark};
}

// PFC counts by the port that a frame came in by, and dropping by the one that it waits for.
double bytes_until_pause(const StandingQueue& queue, const Constants& constants) {
  return bytes_of_full_ports(std::ceil(queue.overload * queue.capacity / queue.line_rate), constants);
}

double bytes_until_drop(const StandingQueue& queue, const Constants& constants) {
  return bytes_of_full_ports(queue.capacity / queue.line_rate, constants);
}

// A tier's latency is half on the way up, and half on the way down.
Duration cable_delay(const Cluster& cluster, ResourceId link) {
  if (cluster.kind(link) != LinkKind::kFabric) return {};
  const ResourceId own = link - cluster.first_fabric_link();
  const FabricSpec& fabric = cluster.spec().fabric;
  if (fabric.kind == FabricKind::kExplicit) return fabric.switches.cables.at(own / 2).latency;
  const LinkOwner::Tier tier = cluster.fabric().owner_of(own).tier;
  if (tier == LinkOwner::Tier::kSite) return cluster.spec().sites.round_trip / 2;
  return (tier == LinkOwner::Tier::kPod ? fabric.core_latency : fabric.uplink_latency) / 2;
}

// It is 4.096 us times a power of two.
double verbs_timeout(const nccl::Settings& settings) {
  const auto exponent = static_cast<int>(settings.integer("NCCL_IB_TIMEOUT", 20, 0, 31));
  return exponent > 0 ? std::ldexp(4.096e-6, exponent) : 0;
}

}  // namespace gradwire
