#include "models/engine/packet_schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "models/congestion/queue.h"
#include "models/engine/packet_topology.h"
#include "models/transport/transports.h"
#include "sim/error.h"

namespace gradwire {
namespace {

// Seconds of one core, rounded from the runs in docs/packet.md.
constexpr double kSecondsPerFrameHop = 0.2e-6;
constexpr double kSecondsPerTcpSegment = 8e-6;
constexpr double kSecondsPerAggregatedPacket = 1.5e-6;
constexpr double kSecondsPerBusPiece = 0.1e-6;
// Beyond about so many connections the cache no longer holds them, and each doubling adds this to every step's cost.
constexpr double kCachedConnections = 2000;
constexpr double kCostOfDoubling = 1.3;
constexpr double kBusPieceBytes = 32768;

enum class WireProtocol { kRoce, kTcp, kSwitchMl };

// All of a wiring's wires speak the same one.
WireProtocol wire_protocol_of(const ClusterSpec& cluster, const Wiring& wiring) {
  if (std::ranges::any_of(wiring.crossings, [](const Crossing& crossing) { return crossing.to.ports == 0; })) {
    if (cluster.aggregation == Aggregation::kSwitchml) return WireProtocol::kSwitchMl;
    throw InputError(
        "engine", "\"packet\" has no model of SHARP's protocol; use \"chunk\", or set cluster.aggregation to \"none\"");
  }
  if (is_kernel_tcp(cluster.transport)) return WireProtocol::kTcp;
  if (is_verbs(cluster.transport)) return WireProtocol::kRoce;
  throw InputError(
      "engine",
      fmt::format("\"packet\" has no model of the protocol of cluster.transport \"{}\"; use \"chunk\", or one of "
                  "roce, infiniband, socket and fast-socket",
                  name_of(cluster.transport)));
}

int64_t message_bytes(const Wiring::Connection& connection, const Crossing& crossing, const Chunking& chunking) {
  return std::max<int64_t>(1, std::llround(chunking.slice.real() * connection.scale * crossing.inflation));
}

Port port_for(NetDevice nic, int flow) { return {nic.node, nic.first_port + flow % nic.ports}; }

class ScheduleWriter {
 public:
  ScheduleWriter(const nccl::Hardware& hardware, const PacketOptions& options, WireProtocol protocol)
      : hardware_(hardware),
        constants_(hardware.constants),
        cluster_(hardware.cluster),
        options_(options),
        protocol_(protocol),
        is_infiniband_(protocol_ == WireProtocol::kRoce && cluster_.spec().transport == Transport::kInfiniband),
        hop_(constants_.duration(is_infiniband_ ? "fabric.infiniband_hop" : "fabric.ethernet_hop")),
        topology_(cluster_, constants_.bytes("packet.switch_buffer"), hop_,
                  protocol_ == WireProtocol::kTcp ? constants_.number("socket.efficiency") : 1) {
    set_fabric();
    if (protocol_ == WireProtocol::kRoce) set_roce();
    if (protocol_ == WireProtocol::kSwitchMl) set_switchml();
  }

  void add_call(const PacketWork& call) {
    wiring_ = &call.wiring;
    chunking_ = call.chunking;
    crossings_.assign(wiring_->connections.size(), nullptr);
    numbers_.assign(crossings_.size(), 0);
    number_buses();
    work_ += fmt::format("call {}\n", call.traffic_class);
    size_t wires = 0;
    for (ConnectionId id = 0; id < crossings_.size(); ++id) {
      if (!wiring_->connections[id].timing->has_wire) {
        add_connection(id, id, wiring_->connections[id].timing->latency);
        continue;
      }
      crossings_[id] = &wiring_->crossings[wires];
      if (protocol_ == WireProtocol::kRoce) add_queue_pairs(id);
      if (protocol_ == WireProtocol::kTcp) add_sockets(id);
      if (!call.copies.empty()) work_ += fmt::format("copies {}\n", call.copies[wires]);
      ++wires;
    }
    for (const Wiring::Worker& worker : wiring_->workers) {
      if (is_aggregating(worker)) add_aggregation(wiring_->primitives_of(worker).front());
    }
    for (const Wiring::Worker& worker : wiring_->workers) {
      if (!is_aggregating(worker)) add_worker(worker);
    }
  }

  PacketSchedule schedule() const {
    std::string text = "gradwire-packet 1\n";
    for (const auto& [name, value] : settings_) text += fmt::format("set {} {}\n", name, value);
    for (const TrafficClass& each : cluster_.fabric().spec().traffic_classes)
      text += fmt::format("class {}\n", each.weight);
    return {text + buses_ + topology_.text() + work_, topology_.link_names()};
  }

 private:
  // Calls that use the same link of a node take turns on one bus.
  void number_buses() {
    bus_of_use_.clear();
    for (size_t link = 0; link < wiring_->links.size(); ++link) {
      const auto [entry, is_new] = bus_of_link_.try_emplace(wiring_->links[link], bus_of_link_.size());
      if (is_new) buses_ += fmt::format("bus {}\n", wiring_->capacities[link]);
      bus_of_use_.push_back(entry->second);
    }
  }

  double time_of(std::string_view constant) const { return in_seconds(constants_.duration(constant)); }

  // Lossy and unmarked, until a protocol says otherwise.
  void set_fabric() {
    settings_ = {{"seed", static_cast<double>(options_.seed)},
                 {"loss", options_.loss},
                 {"port_rate", topology_.port_rate().count()},
                 {"mtu", cluster_.fabric().spec().mtu.real()},
                 {"buffer_share", constants_.number("packet.buffer_share")},
                 {"pfc", 0},
                 {"ecn.low", kUnlimited},
                 {"ecn.high", kUnlimited},
                 {"ecn.probability", 0}};
  }

  // Its uses of what lies inside nodes, for each of `inflation` bytes. A proxy thread counts only if it is `thread`.
  std::string leg_text(std::span<const Use> uses, Rate cap, double inflation = 1, const Uses& threads = {}) const {
    std::string text;
    int count = 0;
    const auto add = [&](const Use& use) {
      text += fmt::format(" {} {}", bus_of_use_[use.resource], use.coefficient / inflation);
      ++count;
    };
    for (const Use& use : uses) {
      if (cluster_.kind(wiring_->links[use.resource]) < LinkKind::kNic) add(use);
    }
    std::ranges::for_each(threads, add);
    return fmt::format("{} {}{}", cap.count(), count, text);
  }
  std::string leg_text(const Wiring::Leg& leg) const { return leg_text(wiring_->uses_of(leg), leg.cap); }
  std::string dma_text(ConnectionId id) const {
    return leg_text(wiring_->uses_of(wiring_->connections[id].wire), Rate(kUnlimited), crossings_[id]->inflation);
  }
  int64_t bytes_of(ConnectionId id) const {
    return message_bytes(wiring_->connections[id], *crossings_[id], chunking_);
  }

  // From the start of one of the wiring's connections to the end of the same or another.
  void add_connection(ConnectionId first, ConnectionId last, Duration latency) {
    const Wiring::Connection& end = wiring_->connections[last];
    numbers_[first] = numbers_[last] = connection_count_++;
    work_ += fmt::format("connection {} {} {} {:d} {} {}\n", end.window_for(chunking_),
                         in_seconds(std::max(Duration(), latency)), in_seconds(end.timing->credit_latency),
                         end.timing->streams, leg_text(wiring_->connections[first].store), leg_text(end.load));
    if (end.timing->streams && !end.timing->has_wire)
      work_ += fmt::format("sweep {}\n", wiring_->sweep_seconds(end, chunking_));
  }

  // Flows hash as they do in the other engines, so the same ones collide. What their packets spend in flight is taken
  // off the path's latency, and the rest is the hosts'.
  void add_wire(ConnectionId id, std::string_view protocol, const std::string& legs, std::span<const Rate> caps,
                Duration in_stack = {}, Duration wake_up = {}) {
    const Crossing& crossing = *crossings_[id];
    const PathTiming& timing = *wiring_->connections[id].timing;
    std::string flows;
    Duration flight;
    for (int flow = 0; flow < std::ssize(caps); ++flow) {
      const Port source = port_for(crossing.from, flow);
      const Port target = port_for(crossing.to, flow);
      const uint64_t flow_hash = hash_of(crossing.hash, flow);
      const PacketTopology::RouteRecord out = topology_.route(source, target, flow_hash);
      flows += fmt::format("flow {} {} {}\n", caps[flow].count(), out.text,
                           topology_.route(target, source, hash_of(flow_hash)).text);
      flight = out.flight;
    }
    add_connection(id, id,
                   timing.latency + timing.messages.delay_at(chunking_.slice.real()) + wake_up - flight - in_stack);
    work_ += fmt::format("wire {} {} {} {}\n{}", protocol, bytes_of(id), in_seconds(timing.messages.gap), legs, flows);
  }

  void set_roce() {
    settings_["header"] = constants_.bytes(is_infiniband_ ? "infiniband.header" : "roce.header").real();
    settings_["pfc"] = options_.pfc ? 1 : 0;
    if (options_.dcqcn && !is_infiniband_) {
      settings_["ecn.low"] = time_of("packet.ecn_low");
      settings_["ecn.high"] = time_of("packet.ecn_high");
      settings_["ecn.probability"] = constants_.number("packet.ecn_probability");
    }
    settings_["roce.timeout"] = verbs_timeout(hardware_.settings);
    settings_["roce.retries"] = static_cast<double>(hardware_.settings.integer("NCCL_IB_RETRY_CNT", 7, 0, 7));
    settings_["roce.nak_interval"] = time_of("packet.nak_interval");
    for (const char* name : {"dcqcn.gain", "dcqcn.additive_step", "dcqcn.hyper_step", "dcqcn.least_rate"})
      settings_[name] = constants_.number(name);
    for (const char* name :
         {"dcqcn.alpha_period", "dcqcn.cnp_interval", "dcqcn.decrease_period", "dcqcn.increase_period"})
      settings_[name] = time_of(name);
  }

  void add_queue_pairs(ConnectionId id) {
    const Crossing& crossing = *crossings_[id];
    const int64_t count = hardware_.settings.integer("NCCL_IB_QPS_PER_CONNECTION", 1, 1, 128) * crossing.channels *
                          std::max(crossing.from.ports, crossing.to.ports);
    const Reordering& reordering = wiring_->connections[id].timing->messages.reordering;
    add_wire(id, "roce", dma_text(id) + " inf 0", std::vector(count, reordering.most_rate()));
  }

  void set_sockets(const SocketSetup& setup, bool is_zero_copy, Duration in_stack) {
    settings_.insert({{"header", constants_.bytes("socket.header").real()},
                      {"socket.fast", setup.deals_dynamically ? 1 : 0},
                      {"socket.count", setup.sockets()},
                      {"socket.threads", std::max(1, setup.threads)},
                      {"socket.piece", setup.piece.real()},
                      {"socket.inline_limit", setup.inline_limit.real()},
                      {"socket.zero_copy", is_zero_copy ? 1 : 0},
                      {"socket.wake_up", in_seconds(setup.handover)},
                      {"tcp.send_buffer", setup.kernel_buffer.real()},
                      {"tcp.unsent_limit", setup.send_buffer.real()},
                      {"tcp.receive_buffer", constants_.bytes("packet.tcp_receive_buffer").real()},
                      {"tcp.least_timeout", time_of("packet.tcp_timeout")},
                      {"tcp.stack_delay", in_seconds(in_stack)},
                      {"tcp.loss", options_.socket_loss},
                      {"tcp.drift", setup.drift},
                      {"tcp.drift_time", in_seconds(setup.drift_time)}});
  }

  // What hosts allow a thread and a flow is an input here as in the other engines, the wait for a core included.
  void add_sockets(ConnectionId id) {
    const Wiring::Connection& connection = wiring_->connections[id];
    const Crossing& crossing = *crossings_[id];
    const SocketFlows& sockets = connection.timing->sockets;
    const SocketSetup& setup = *sockets.setup;
    const double bytes = static_cast<double>(bytes_of(id)) / crossing.channels;
    const double piece =
        std::min(bytes, std::max(setup.piece.real(), setup.deals_dynamically ? 0 : bytes / setup.sockets()));
    const bool is_zero_copy = setup.zero_copy_from && piece >= setup.zero_copy_from->real();
    // Half of the hosts' latency is taken to lie in the kernels, where TCP sees it.
    const Duration in_stack = std::max(Duration(), constants_.duration("socket.latency") / 2 - hop_);
    set_sockets(setup, is_zero_copy, in_stack);

    const SocketStream stream(sockets, chunking_.slice.real() * connection.scale);
    std::vector<Rate> caps;
    for (int channel = 0; channel < crossing.channels; ++channel) {
      for (int socket = 0; socket < setup.sockets(); ++socket)
        caps.push_back(stream.crowded_rate(setup.rate_of(socket, sockets.draw), piece));
      caps.emplace_back(kUnlimited);
    }
    // The uses of cores and of proxy threads come in pairs, the sender's first.
    const std::span<const Use> uses = wiring_->uses_of(connection.wire);
    std::array<Uses, 2> threads;
    size_t end = 0;
    for (const Use& use : uses) {
      if (cluster_.kind(wiring_->links[use.resource]) == LinkKind::kThread) threads.at(end++ % 2).push_back(use);
    }
    const std::string sending =
        leg_text(uses, is_zero_copy ? setup.zero_copy_rate : setup.thread_rate, crossing.inflation, threads[0]);
    const std::string receiving = leg_text({}, setup.thread_rate, crossing.inflation, threads[1]);
    // As in SocketStream, a helper pauses only for the handover, and its waking is a delay.
    const Duration wake_up = bytes > setup.inline_limit.real() ? stream.wake_up() : Duration();
    add_wire(id, "socket", sending + " " + receiving, caps, in_stack, wake_up);
  }

  void set_switchml() {
    const SwitchMlSpec& spec = hardware_.switchml;
    const bool is_rdma = spec.host == SwitchMlHost::kRdma;
    const double passes = std::ceil(spec.elements_per_packet / 64.0);
    settings_["loss"] = 1 - (1 - options_.loss) * (1 - options_.switchml_loss);
    settings_.insert({{"header", is_rdma ? 82 : 76},
                      {"switchml.burst_header", is_rdma ? 20 : 0},
                      {"switchml.burst", spec.packets_per_message()},
                      {"switchml.slots", spec.slots},
                      {"switchml.elements", spec.elements_per_packet},
                      {"switchml.timeout", in_seconds(spec.timeout)},
                      {"switchml.switch_delay", (passes - 1) * time_of("switchml.recirculation")},
                      {"switchml.host_latency", time_of(is_rdma ? "switchml.rdma.latency" : "switchml.dpdk.latency")}});
  }

  bool is_aggregating(const Wiring::Worker& worker) const {
    const std::span<const ConnectionId> inputs = wiring_->at(wiring_->primitives_of(worker).front().inputs);
    return !inputs.empty() && crossings_[inputs.front()] != nullptr && crossings_[inputs.front()]->to.ports == 0;
  }

  // The switch is no worker here: each node's way up to it and back is one wire. Channels that use the same ports
  // share their slots.
  void add_aggregation(const Wiring::Primitive& primitive) {
    const std::span<const ConnectionId> ups = wiring_->at(primitive.inputs);
    const std::span<const ConnectionId> downs = wiring_->at(primitive.outputs);
    int lanes = crossings_[ups.front()]->from.ports;
    for (const ConnectionId up : ups) lanes = std::min(lanes, crossings_[up]->from.ports);
    std::vector<const std::vector<std::string>*> trees;
    for (int lane = 0; lane < lanes; ++lane) {
      std::vector<Port> ports;
      std::vector<ResourceId> links;
      for (const ConnectionId up : ups)
        links.push_back(cluster_.nic_port(ports.emplace_back(port_for(crossings_[up]->from, lane))));
      std::vector<std::string>& tree = trees_[links];
      if (tree.empty()) tree = topology_.add_aggregation_tree(ports, hardware_.switchml);
      trees.push_back(&tree);
    }
    for (size_t node = 0; node < ups.size(); ++node) {
      add_connection(ups[node], downs[node], {});
      work_ +=
          fmt::format("wire switchml {} 0 {} {}\n", bytes_of(ups[node]), dma_text(ups[node]), dma_text(downs[node]));
      const Rate nic_rate = cluster_.node(crossings_[ups[node]]->from.node).spec().nic_rate;
      const Rate threads = SwitchMl(hardware_.switchml, constants_, nic_rate, 2, 1).host_rate();
      for (const auto* tree : trees) work_ += fmt::format("flow {} {}\n", threads.count(), (*tree)[node]);
    }
  }

  std::string list_text(Extent connections) const {
    std::string text = std::to_string(connections.count);
    for (const ConnectionId id : wiring_->at(connections)) text += fmt::format(" {}", numbers_[id]);
    return text;
  }

  void add_worker(const Wiring::Worker& worker) {
    work_ +=
        fmt::format("worker {} {} {}\n", wiring_->is_ring ? 1 : chunking_.rounds,
                    worker.rate.count() / chunking_.block_work, in_seconds(worker.overhead) * chunking_.block_work);
    if (worker.pace.rate < Rate(kUnlimited))
      work_ += fmt::format("pace {} {}\n", worker.pace.rate.count(), in_seconds(worker.pace.overhead));
    for (const Wiring::Primitive& primitive : wiring_->primitives_of(worker)) {
      const int64_t slices = chunking_.slices * wiring_->chunks_in(primitive, chunking_.rounds);
      if (slices == 0) continue;
      work_ += fmt::format("stage {} {} {} {}\n", slices, chunking_.slice.real() * primitive.scale,
                           list_text(primitive.inputs), list_text(primitive.outputs));
    }
  }

  const nccl::Hardware& hardware_;
  const Constants& constants_;
  const Cluster& cluster_;
  const PacketOptions& options_;
  WireProtocol protocol_;
  bool is_infiniband_;
  Duration hop_;

  PacketTopology topology_;
  std::map<std::string, double> settings_;
  std::string buses_;
  std::string work_;
  std::map<ResourceId, size_t> bus_of_link_;
  size_t connection_count_ = 0;
  std::map<std::vector<ResourceId>, std::vector<std::string>> trees_;

  // Of the call in hand.
  const Wiring* wiring_ = nullptr;
  Chunking chunking_;
  std::vector<size_t> bus_of_use_;
  std::vector<const Crossing*> crossings_;  // By connection.
  std::vector<size_t> numbers_;             // The schedule's, by the wiring's.
};

}  // namespace

PacketEffort packet_effort(const nccl::Hardware& hardware, const PacketWork& work) {
  const Wiring& wiring = work.wiring;
  const Chunking& chunking = work.chunking;
  const WireProtocol protocol = wire_protocol_of(hardware.cluster.spec(), wiring);
  const Fabric& fabric = hardware.cluster.fabric();
  const bool aggregates = protocol == WireProtocol::kSwitchMl;
  const Bytes payload = aggregates ? hardware.switchml.payload() : fabric.spec().mtu;
  PacketEffort effort;
  auto next_crossing = wiring.crossings.begin();
  for (const Wiring::Connection& connection : wiring.connections) {
    const double messages = connection.chunks * static_cast<double>(chunking.rounds * chunking.slices);
    // A slice takes about five events besides its pieces.
    effort.seconds += messages * (5 + chunking.slice.real() * connection.scale / kBusPieceBytes) * kSecondsPerBusPiece;
    if (!connection.timing->has_wire) continue;
    const Crossing& crossing = *next_crossing++;
    if (crossing.from.ports == 0) continue;
    const double packets = messages * std::ceil(Bytes(message_bytes(connection, crossing, chunking)) / payload);
    effort.packets += packets;
    if (aggregates) {
      effort.seconds += packets * kSecondsPerAggregatedPacket;
    } else {
      const int hops = 1 + fabric.switches_between(port_for(crossing.from, 0), port_for(crossing.to, 0));
      effort.seconds +=
          packets * (hops * kSecondsPerFrameHop + (protocol == WireProtocol::kTcp ? kSecondsPerTcpSegment : 0));
    }
  }
  effort.seconds *=
      1 + kCostOfDoubling * std::log2(1 + static_cast<double>(wiring.connections.size()) / kCachedConnections);
  return effort;
}

PacketSchedule packet_schedule(const nccl::Hardware& hardware, const PacketOptions& options,
                               std::span<const PacketWork> calls) {
  ScheduleWriter writer(hardware, options, wire_protocol_of(hardware.cluster.spec(), calls.front().wiring));
  for (const PacketWork& call : calls) writer.add_call(call);
  return writer.schedule();
}

}  // namespace gradwire
