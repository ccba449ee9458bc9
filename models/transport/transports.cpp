#include "models/transport/transports.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "models/nccl/hca_list.h"
#include "sim/hash.h"

namespace gradwire {
namespace {

// Twice what NCCL posts for a connection, since its sender's buffer is free again as soon as they have left.
constexpr int kEagerSlots = 16;

// Fast Socket runs on the same kernel stack as NCCL's own sockets.
std::string constant_of(Transport transport, std::string_view quantity) {
  return fmt::format("{}.{}", name_of(is_kernel_tcp(transport) ? Transport::kSocket : transport), quantity);
}

}  // namespace

std::string_view name_of(Transport transport) {
  constexpr std::array kNames{"roce", "infiniband", "efa",    "slingshot",  "omnipath",
                              "tcpx", "tcpxo",      "socket", "fast-socket"};
  return kNames.at(static_cast<size_t>(transport));
}

bool is_kernel_tcp(Transport transport) {
  return transport == Transport::kSocket || transport == Transport::kFastSocket;
}

bool is_verbs(Transport transport) { return transport == Transport::kRoce || transport == Transport::kInfiniband; }

Transports::Transports(const Cluster& cluster, const Constants& constants, const nccl::Settings& settings,
                       SocketSpec sockets, uint64_t seed)
    : cluster_(cluster),
      constants_(constants),
      settings_(settings),
      socket_spec_(std::move(sockets)),
      seed_(seed),
      p2p_enabled_(!settings.flag("NCCL_P2P_DISABLE", false) && !settings.is_level_loc("NCCL_P2P_LEVEL")),
      shm_enabled_(!settings.flag("NCCL_SHM_DISABLE", false)),
      nvlink_joins_nodes_(cluster.spec().nvlink_domain > 0 && p2p_enabled_ && settings.flag("NCCL_MNNVL_ENABLE", true)),
      locals_(cluster.spec().groups.size()) {}

const Transports::Local& Transports::local_of(GpuId gpu) const {
  std::optional<Local>& local = locals_[cluster_.group_of(cluster_.node_of(gpu))];
  if (!local) {
    const std::string& architecture = cluster_.gpu(gpu).architecture;
    local = {1 / constants_.number(constants_.name_for("nvlink", architecture, "efficiency")),
             constants_.duration(constants_.name_for("nvlink", architecture, "latency"))};
  }
  return *local;
}

const Transports::Pcie& Transports::pcie() const {
  if (!pcie_)
    pcie_ = {1 / constants_.number("pcie.efficiency"), 1 / constants_.number("pcie.early_peer_efficiency"),
             1 / constants_.number("pcie.root_port_efficiency")};
  return *pcie_;
}

Transports::Net Transports::read_net() const {
  const Transport transport = cluster_.spec().transport;
  const bool is_ethernet =
      transport != Transport::kInfiniband && transport != Transport::kOmnipath && transport != Transport::kSlingshot;
  const Bytes mtu = cluster_.fabric().spec().mtu;
  const double headers = (mtu + constants_.bytes(constant_of(transport, "header"))) / mtu;
  Net net{.overhead = headers / constants_.number(constant_of(transport, "efficiency")),
          .latency = constants_.duration(constant_of(transport, "latency")),
          .switch_latency = constants_.duration(is_ethernet ? "fabric.ethernet_hop" : "fabric.infiniband_hop"),
          .queue_pairs =
              is_verbs(transport) ? static_cast<int>(settings_.integer("NCCL_IB_QPS_PER_CONNECTION", 1, 1, 128)) : 1};
  // AWS's plugin uses libfabric's send and receive up to P4, and RDMA writes from P5 on.
  const bool is_early_efa = transport == Transport::kEfa && cluster_.gpu(0).sm_version < 90;
  // Before P4 the card cannot even read remote memory.
  if (is_early_efa && cluster_.gpu(0).sm_version < 80) net.overhead /= constants_.number("efa.send_receive_efficiency");
  net.needs_clearance = !is_early_efa && transport != Transport::kSlingshot;
  if (!net.needs_clearance) {
    net.messages.rendezvous_gap = constants_.duration(constant_of(transport, "rendezvous_gap"));
    net.messages.rendezvous_latency = constants_.duration(constant_of(transport, "rendezvous_latency"));
    net.messages.eager_limit = constants_.bytes(constant_of(transport, "eager_limit")).real();
    net.messages.fetch_rate = constants_.rate(constant_of(transport, "fetch_rate"));
    net.messages.eager_rate = constants_.rate("nccl.proxy.copy_rate");
  }
  if (!net.needs_clearance || transport == Transport::kTcpx) net.messages.eager_slots = kEagerSlots;
  // A NIC or a kernel that takes messages from a queue sends one while the next is posted.
  const std::string own_gap = constant_of(transport, "message_time");
  net.messages.gap = constants_.duration(constants_.has(own_gap) ? own_gap : "nccl.proxy.message_time");
  if (is_kernel_tcp(transport)) {
    net.sockets.emplace(cluster_, constants_, settings_, socket_spec_, seed_);
  } else {
    // HPE's nodes have no PCIe switches, and its software for Slingshot sets the level to match.
    net.gpu_direct_level = settings_.level("NCCL_NET_GDR_LEVEL")
                               .value_or(transport == Transport::kSlingshot ? Distance::kPhb : Distance::kPix);
    if (settings_.is_level_loc("NCCL_NET_GDR_LEVEL")) net.gpu_direct_level.reset();
    net.reads_gpu_memory = settings_.flag("NCCL_NET_GDR_READ", true);
    net.allows_relay = net.reads_gpu_memory && settings_.since(12) && !settings_.flag("NCCL_PXN_DISABLE", false);
  }
  return net;
}

bool Transports::uses_nvlink(GpuId from, GpuId to) const {
  const bool is_in_reach = nvlink_joins_nodes_ || cluster_.node_of(from) == cluster_.node_of(to);
  return p2p_enabled_ && is_in_reach && cluster_.has_nvlink(from, to);
}

GpuId Transports::first_local_peer(GpuId gpu) const {
  if (nvlink_joins_nodes_) return cluster_.island_of(gpu) * cluster_.spec().nvlink_domain;
  GpuId peer = cluster_.first_gpu(cluster_.node_of(gpu));
  while (!shm_enabled_ && peer < gpu && !uses_nvlink(peer, gpu) && !allows_p2p(peer, gpu)) ++peer;
  return peer == gpu || shm_enabled_ ? peer : first_local_peer(peer);
}

Distance Transports::distance(GpuId from, GpuId to) const {
  if (uses_nvlink(from, to)) return Distance::kNvl;
  if (cluster_.node_of(from) != cluster_.node_of(to)) return Distance::kSys;
  const Distance apart =
      cluster_.node(cluster_.node_of(from))
          .pcie_distance(Device::gpu(cluster_.index_in_node(from)), Device::gpu(cluster_.index_in_node(to)));
  return allows_p2p(from, to) ? apart : std::max(apart, Distance::kPhb);
}

Distance Transports::distance(GpuId gpu, NetDevice nic) const {
  return cluster_.node(nic.node).pcie_distance(Device::gpu(cluster_.index_in_node(gpu)), Device::nic(nic.first_port));
}

bool Transports::allows_p2p(GpuId from, GpuId to) const {
  const Node& node = cluster_.node(cluster_.node_of(from));
  const bool trusts_cpu = node.spec().cpu == CpuVendor::kAmd && (node.spec().gpus <= 2 || !settings_.since(23));
  const Distance level = settings_.level("NCCL_P2P_LEVEL").value_or(trusts_cpu ? Distance::kSys : Distance::kPix);
  return p2p_enabled_ && !node.spec().gpu.is_geforce &&
         node.pcie_distance(Device::gpu(cluster_.index_in_node(from)), Device::gpu(cluster_.index_in_node(to))) <=
             level;
}

bool Transports::has_gpu_direct(GpuId gpu, NetDevice nic) const {
  return net().gpu_direct_level && distance(gpu, nic) <= *net().gpu_direct_level &&
         cluster_.node(nic.node).spec().gpu_direct;
}

bool Transports::can_relay(GpuId from, GpuId relay, NetDevice nic) const {
  return net().allows_relay && from != relay && cluster_.node_of(relay) == nic.node && uses_nvlink(from, relay) &&
         distance(relay, nic) == Distance::kPix && has_gpu_direct(relay, nic);
}

std::vector<bool> Transports::allowed_ports(const Node& node) const {
  const std::optional<std::string> list =
      is_verbs(cluster_.spec().transport) ? settings_.text("NCCL_IB_HCA") : std::nullopt;
  nccl::ListedPorts ports = nccl::ports_in_hca_list(list.value_or(""), node.wiring().port_names, node.spec().nics);
  if (ports.guess) warnings_.insert(*ports.guess);
  if (list && std::ranges::count(ports.allowed, true) == 0)
    settings_.fail("NCCL_IB_HCA", "that leaves none of the node's NICs; for sockets, set NCCL_IB_DISABLE=1");
  return std::move(ports.allowed);
}

std::vector<NetDevice> Transports::live_nics(int node) const {
  const NodeSpec& spec = cluster_.node(node).spec();
  const Transport transport = cluster_.spec().transport;
  // AWS's plugin always fuses the ports beside a GPU.
  const bool fuses = spec.ports_per_card > 1 &&
                     (transport == Transport::kEfa ||
                      (is_verbs(transport) && settings_.since(20) && settings_.flag("NCCL_IB_MERGE_NICS", true)));
  const std::vector<bool> allowed = allowed_ports(cluster_.node(node));
  std::vector<NetDevice> nics;
  for (int port = 0; port < spec.nics; ++port) {
    if (!allowed[port] || !cluster_.is_alive({node, port})) continue;
    if (fuses && port % spec.ports_per_card != 0 && !nics.empty() &&
        nics.back().first_port + nics.back().ports == port) {
      ++nics.back().ports;
    } else {
      nics.push_back({node, port, 1});
    }
  }
  return nics;
}

// A cloud's virtual NIC does not tell the kernel its speed, and NCCL's sockets then assume 10 Gb/s.
Rate Transports::reported_rate(Rate port) const {
  const bool is_virtual = socket_spec_.nic == SocketNic::kEna || socket_spec_.nic == SocketNic::kGvnic;
  return is_kernel_tcp(cluster_.spec().transport) && is_virtual ? gigabits_per_second(10) : port;
}

void Transports::add_pcie(Leg& leg, int node, Device from, Device to, double share) const {
  // A NIC's DMA to and from host memory, unlike a GPU's traffic, fills both directions of a root port.
  const bool is_dma = from.kind != Device::Kind::kGpu && to.kind != Device::Kind::kGpu;
  const bool is_gpu_direct = !is_dma && (from.kind == Device::Kind::kNic || to.kind == Device::Kind::kNic);
  const double overhead =
      !is_dma && cluster_.node(node).spec().pcie_gen < 5 ? pcie().early_peer_overhead : pcie().overhead;
  for (const ResourceId link : cluster_.pcie_route(node, from, to)) {
    double own = overhead;
    if (!is_dma && cluster_.kind(link) == LinkKind::kRootPort)
      own = is_gpu_direct ? 1 / constants_.number("pcie.gpu_direct_root_port_efficiency") : pcie().root_port_overhead;
    if (!is_dma && cluster_.kind(link) == LinkKind::kCpuLink) own = 1 / constants_.number("pcie.cpu_link_efficiency");
    leg.uses.push_back({link, share * own});
  }
}

void Transports::add_nvlink(Leg& leg, GpuId from, GpuId to, double share) const {
  for (const ResourceId link : cluster_.nvlink_route(from, to))
    leg.uses.push_back({link, share * nvlink_overhead(from)});
}

void Transports::local_path(GpuId from, GpuId to, const Traffic& traffic, Path& path) const {
  path.clear();
  path.timing.streams = traffic.flagged;
  path.timing.granule = traffic.granule;
  if (uses_nvlink(from, to)) {
    add_nvlink(path.store, from, to, traffic.inflation);
    path.timing.latency = path.timing.credit_latency = nvlink_latency(from);
    return;
  }
  const int node = cluster_.node_of(from);
  const Device source = Device::gpu(cluster_.index_in_node(from));
  const Device target = Device::gpu(cluster_.index_in_node(to));
  path.timing.latency = path.timing.credit_latency = constants_.duration("pcie.latency");
  if (allows_p2p(from, to)) {
    add_pcie(path.store, node, source, target, traffic.inflation);
    return;
  }
  const Device memory = Device::cpu(cluster_.node(node).socket_of(target));
  add_pcie(path.store, node, source, memory, traffic.inflation);
  add_pcie(path.load, node, memory, target, traffic.inflation);
}

Uses Transports::host_copy(GpuId gpu, bool to_host) const {
  const int node = cluster_.node_of(gpu);
  const Device device = Device::gpu(cluster_.index_in_node(gpu));
  const Device memory = Device::cpu(cluster_.node(node).socket_of(device));
  Leg leg;
  add_pcie(leg, node, to_host ? device : memory, to_host ? memory : device, 1);
  return leg.uses;
}

void Transports::add_sending_side(const Endpoint& from, double inflation, Path& path) const {
  const GpuId owner = from.relay >= 0 ? from.relay : from.gpu;
  const int node = from.nic.node;
  Device buffer = Device::gpu(cluster_.index_in_node(owner));
  if (from.relay >= 0) {
    add_nvlink(path.store, from.gpu, from.relay, inflation);
    path.timing.latency += nvlink_latency(from.gpu);
  } else if (!has_gpu_direct(owner, from.nic) || !net().reads_gpu_memory) {
    const Device memory = Device::cpu(cluster_.node(node).socket_of(buffer));
    add_pcie(path.store, node, buffer, memory, inflation);
    buffer = memory;
  }
  add_pcie(path.wire, node, buffer, Device::nic(from.nic.first_port), inflation);
}

void Transports::add_receiving_side(const Endpoint& to, double inflation, Path& path) const {
  const int node = to.nic.node;
  Device buffer = Device::gpu(cluster_.index_in_node(to.gpu));
  if (!has_gpu_direct(to.gpu, to.nic)) {
    const Device memory = Device::cpu(cluster_.node(node).socket_of(buffer));
    add_pcie(path.load, node, memory, buffer, inflation);
    buffer = memory;
  }
  add_pcie(path.wire, node, Device::nic(to.nic.first_port), buffer, inflation);
}

Duration Transports::add_crossing(const Endpoint& from, const Endpoint& to, const Traffic& traffic, Path& path) const {
  const Fabric& fabric = cluster_.fabric();
  const Net& network = net();
  const Port first_source{from.nic.node, from.nic.first_port};
  const Port first_target{to.nic.node, to.nic.first_port};
  const uint64_t connection_hash = hash_of(seed_, from.gpu, to.gpu, traffic.channel);
  const int switches = fabric.switches_between(first_source, first_target);
  // Each queue pair keeps the path that its hash gave it, and carries an equal share.
  const bool is_hashed = switches > 1 && fabric.spec().routing == Routing::kEcmp;
  const int flows = std::max(from.nic.ports, to.nic.ports) * (is_hashed ? network.queue_pairs * traffic.channels : 1);
  const double share = traffic.inflation * network.overhead / flows;
  const auto port_of = [](const NetDevice& nic, int flow) {
    return Port{nic.node, nic.first_port + (nic.ports == 1 ? 0 : flow % nic.ports)};
  };
  for (int flow = 0; flow < flows; ++flow) {
    cluster_.add_network_uses(port_of(from.nic, flow), port_of(to.nic, flow), hash_of(connection_hash, flow), share,
                              path.wire.uses);
  }
  path.crossing = {from.nic, to.nic, traffic.inflation, traffic.channels, connection_hash};
  return network.latency + Duration(network.switch_latency.count() * (switches - 1)) +
         fabric.cable_latency(first_source, first_target);
}

void Transports::network_path(const Endpoint& from, const Endpoint& to, const Traffic& traffic, Path& path) const {
  path.clear();
  add_sending_side(from, traffic.inflation, path);
  const Duration flight = add_crossing(from, to, traffic, path);
  add_receiving_side(to, traffic.inflation, path);

  path.timing.latency += flight;
  path.timing.credit_latency = net().needs_clearance ? flight : Duration();
  path.timing.messages = net().messages;
  // What a lower efficiency takes of the links is not work for the hosts.
  const double sent = traffic.inflation * traffic.efficiency;
  MessageCosts& messages = path.timing.messages;
  messages.eager_limit /= sent;
  messages.eager_rate = messages.eager_rate / sent;
  path.timing.has_wire = true;
  path.timing.streams = traffic.flagged && !net().sockets;
  const bool is_staged = !path.load.uses.empty();
  messages.fetch_rate = is_staged ? Rate(kUnlimited) : messages.fetch_rate * traffic.channels / sent;
  if (net().sockets) {
    net().sockets->carry(path, from.gpu, to.gpu, sent, traffic.channels, traffic.node_load, path.crossing.hash);
  } else if (is_staged && cluster_.spec().transport == Transport::kEfa) {
    path.wire.cap = constants_.rate("efa.bounce_rate") * traffic.channels / sent;
  } else if (!traffic.flagged) {
    // The receiving block polls flags itself, but must otherwise hear of a slice from its proxy thread.
    path.timing.latency += constants_.duration("nccl.proxy.completion");
    if (!is_staged && cluster_.gpu(to.gpu).sm_version < 90) path.timing.latency += constants_.duration("nccl.flush");
  }
  if (cluster_.fabric().spec().routing == Routing::kSpray) add_reordering(traffic, path);
}

void Transports::add_reordering(const Traffic& traffic, Path& path) const {
  const Fabric& fabric = cluster_.fabric();
  const Port from{path.crossing.from.node, path.crossing.from.first_port};
  const Port to{path.crossing.to.node, path.crossing.to.first_port};
  const Reordering reordering = reordering_of(constants_, fabric.exits(from, to), fabric.switches_between(from, to),
                                              fabric.spec().mtu, cluster_.node(from.node).spec().nic_rate);
  path.timing.messages.reordering = reordering;
  path.wire.cap = std::min(path.wire.cap, reordering.most_rate() * (net().queue_pairs * traffic.channels));
}

void Transports::staged_path(const Endpoint& end, bool outward, double widening, double overhead, Path& path) const {
  path.clear();
  const int node = end.nic.node;
  const Device gpu = Device::gpu(cluster_.index_in_node(end.gpu));
  const Device memory = Device::cpu(cluster_.node(node).socket_of(gpu));
  // DMA engines, unlike thread blocks, fill both directions of a root port.
  const auto add_copy = [&](Leg& leg, Device device, bool to_host, double share) {
    for (const ResourceId link : cluster_.pcie_route(node, to_host ? device : memory, to_host ? memory : device))
      leg.uses.push_back({link, share * pcie().overhead});
  };
  Leg& copy = outward ? path.store : path.load;
  add_copy(copy, gpu, outward, 1);
  // A lone GPU has a root port to itself. The switch that its node is given by default only puts it beside its NIC.
  if (cluster_.node(node).spec().gpus == 1) copy.uses = {outward ? copy.uses.front() : copy.uses.back()};
  add_copy(path.wire, Device::nic(end.nic.first_port), !outward, widening);
  for (int port = 0; port < end.nic.ports; ++port) {
    path.wire.uses.push_back({cluster_.nic_port({node, end.nic.first_port + port}) + (outward ? 0 : 1),
                              widening * overhead / end.nic.ports});
  }
  path.timing.has_wire = true;
  const NetDevice switch_end{.ports = 0};
  path.crossing = {outward ? end.nic : switch_end, outward ? switch_end : end.nic, widening};
}

Warnings Transports::warnings() const {
  Warnings all(warnings_.begin(), warnings_.end());
  if (net_ && net_->sockets) all.insert(all.end(), net_->sockets->warnings().begin(), net_->sockets->warnings().end());
  return all;
}

void Transports::path_to_switch(const Endpoint& from, int switches, Path& path) const {
  path.clear();
  add_sending_side(from, 1, path);
  path.crossing = {.from = from.nic, .to = {.ports = 0}};
  for (int port = 0; port < from.nic.ports; ++port) {
    path.wire.uses.push_back(
        {cluster_.nic_port({from.nic.node, from.nic.first_port + port}), net().overhead / from.nic.ports});
  }
  const Duration flight = net().latency / 2 + net().switch_latency * (switches - 1);
  path.timing = {.latency = flight, .credit_latency = flight, .has_wire = true, .streams = true};
}

void Transports::path_from_switch(const Endpoint& to, int switches, Path& path) const {
  path.clear();
  for (int port = 0; port < to.nic.ports; ++port) {
    path.wire.uses.push_back(
        {cluster_.nic_port({to.nic.node, to.nic.first_port + port}) + 1, net().overhead / to.nic.ports});
  }
  add_receiving_side(to, 1, path);
  path.crossing = {.from = {.ports = 0}, .to = to.nic};
  const Duration flight = net().latency / 2 + net().switch_latency * (switches - 1);
  path.timing = {.latency = flight, .credit_latency = flight, .has_wire = true};
}

}  // namespace gradwire
