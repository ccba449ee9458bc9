#include "models/transport/sockets.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "sim/hash.h"

namespace gradwire {
namespace {

constexpr int64_t kLargestSocketOption = (int64_t{1} << 31) - 1;
constexpr int kMostHelpers = 16;
// The kernel checks its limit on unsent bytes only between segments, which offload makes this large.
constexpr Bytes kOffloadSegment = kibibytes(64);
// Beyond this many flows the unluckiest connection hardly gets worse.
constexpr int kMostPlacedFlows = 1 << 18;

// A user who says what a flow carries says that its thread and its receive CPU keep up.
Rate at_least_one_flow(Rate rate, const SocketSpec& spec) {
  for (const Rate flow : spec.flow_rates) rate = std::max(rate, flow);
  return std::max(rate, spec.flow_rate.value_or(Rate()));
}

// Core time for a byte, against a lone thread's. Helpers poll while they wait, and those that run at once contend for
// the kernel's locks and the memory, as in Amdahl's law. So a host has a limit, and more threads lower it.
double helpers_work(const SocketSetup& setup, const Constants& constants) {
  const int running = std::min(setup.cores, 2 * setup.connections_per_node * setup.threads);
  return constants.number("socket.helper_cost") * (1 + constants.number("socket.contention") * (running - 1));
}

uint64_t signature_of(const SocketSetup& setup) {
  uint64_t hash = hash_of(setup.deals_dynamically, setup.threads, setup.piece.count(), setup.inline_limit.count(),
                          setup.send_buffer.count(), setup.kernel_buffer.count(),
                          setup.zero_copy_from.value_or(Bytes(-1)).count(), setup.spins, setup.bytes_per_payload);
  for (int socket = 0; socket < setup.sockets(); ++socket)
    hash = hash_of(hash, setup.flow_rates[socket].count(), setup.ceilings[socket].count());
  return hash_of(hash, setup.spread, setup.drift, setup.drift_time.count(), setup.loss_per_byte,
                 setup.round_trip.count(), setup.thread_rate.count(), setup.zero_copy_rate.count(), setup.copy_share,
                 setup.wake_up.count(), setup.handover.count(), setup.crowded_copy, setup.core_wait.count(),
                 setup.wake_wait.count(), setup.nodes, setup.cores, setup.callers, setup.connections_per_node);
}

}  // namespace

Rate socket_thread_rate(const NodeSpec& node, const SocketSpec& spec, const Constants& constants) {
  // The PCIe generation is all that a scenario says of the CPU's age.
  const std::string name = fmt::format("socket.pcie{}.thread_rate", std::min(node.pcie_gen, 5));
  return at_least_one_flow(constants.rate(name), spec);
}

Rate socket_cores_rate(const NodeSpec& node, const SocketSpec& spec, const Constants& constants) {
  return socket_thread_rate(node, spec, constants) * spec.cores;
}

Sockets::Sockets(const Cluster& cluster, const Constants& constants, const nccl::Settings& settings, SocketSpec spec,
                 uint64_t seed)
    : cluster_(cluster), constants_(constants), spec_(std::move(spec)), seed_(seed) {
  common_.send_buffer = constants.bytes("socket.send_buffer");
  if (cluster.spec().transport == Transport::kFastSocket && settings.flag("NCCL_FAST_SOCKET_ENABLE", true)) {
    read_fast(settings);
  } else {
    read_stock(settings);
  }
  if (common_.threads > 0 && !common_.spins) common_.wake_up = constants.duration("socket.wake_up");
  // Zero-copy saves the copying, and leaves the kernel's part.
  if (common_.threads > 0) common_.copy_share = std::max(0.0, 1 - constants.number("socket.zero_copy_cost"));
  if (!spec_.flow_rates.empty() && std::ssize(spec_.flow_rates) != sockets_) {
    warnings_.insert(
        {Warning::Code::kAdjusted,
         fmt::format("cluster.socket.flow_rates lists {} rates but a connection has {} data socket(s), which take them "
                     "in turn; see NCCL_SOCKET_NTHREADS and NCCL_NUM_FLOW_ENGINE",
                     spec_.flow_rates.size(), sockets_)});
  }
  if (!spec_.flow_rates.empty() && (spec_.flow_rate || spec_.flow_spread > 0)) {
    warnings_.insert(
        {Warning::Code::kNoEffect, "cluster.socket.flow_rates is given, so flow_rate and flow_spread have no effect"});
    spec_.flow_rate.reset();
  }
}

void Sockets::set_sockets(int64_t threads, int64_t each, int most) {
  common_.threads = static_cast<int>(threads);
  sockets_ = threads == 0 ? 1 : static_cast<int>(threads * std::min(each, most / threads));
}

int Sockets::helper_threads(const nccl::Settings& settings, int usual, int least) {
  const int64_t asked = settings.integer("NCCL_SOCKET_NTHREADS", usual, least, kLargestSocketOption);
  if (asked <= kMostHelpers) return static_cast<int>(asked);
  warnings_.insert({Warning::Code::kAdjusted,
                    fmt::format("NCCL_SOCKET_NTHREADS is {}, but NCCL starts at most {}", asked, kMostHelpers)});
  return kMostHelpers;
}

void Sockets::read_stock(const nccl::Settings& settings) {
  const bool is_ena = spec_.nic == SocketNic::kEna;
  const int usual_threads = is_ena ? 2 : (spec_.nic == SocketNic::kGvnic ? 4 : 0);
  set_sockets(helper_threads(settings, usual_threads, 0),
              settings.integer("NCCL_NSOCKS_PERTHREAD", is_ena ? 8 : 1, 1, kLargestSocketOption), 64);
  if (common_.threads > 0) common_.handover = constants_.duration("socket.handover");
  common_.piece = Bytes(settings.integer("NCCL_SOCKET_MIN_TASKSIZE", 65536, 1, kLargestSocketOption));
  if (settings.since(27)) common_.inline_limit = Bytes(settings.integer("NCCL_SOCKET_INLINE", 128, 0, 65536));
  const int64_t buffer = settings.integer("NCCL_SOCKET_SNDBUF", -1, -1, kLargestSocketOption);
  if (buffer > 0) common_.send_buffer = Bytes(buffer);
}

void Sockets::read_fast(const nccl::Settings& settings) {
  const auto option = [&](const char* name) { return settings.integer(name, 0, 0, kLargestSocketOption); };
  common_.deals_dynamically = true;
  if (settings.flag("NCCL_FLOW_PLACEMENT_ENABLE", true)) {
    engines_ = static_cast<int>(settings.integer("NCCL_NUM_FLOW_ENGINE", 4, 1, 16));
    set_sockets(engines_, 1, 32);
  } else {
    const bool is_ena = spec_.nic == SocketNic::kEna;
    const int usual_threads = is_ena ? 2 : (spec_.nic == SocketNic::kGvnic ? 6 : 1);
    set_sockets(helper_threads(settings, usual_threads, 1),
                settings.integer("NCCL_NSOCKS_PERTHREAD", is_ena ? 8 : 1, 1, kLargestSocketOption), 32);
  }
  common_.piece = Bytes(settings.integer("NCCL_DYNAMIC_CHUNK_SIZE", 131072, 4096, kLargestSocketOption));
  common_.inline_limit = Bytes(std::min<int64_t>(option("NCCL_INLINE_THRESHOLD"), 2048));
  common_.spins = settings.flag("NCCL_THREAD_SPIN_ENABLE", false);
  if (const int64_t least = option("NCCL_MIN_ZCOPY_SIZE"); least > 0) common_.zero_copy_from = Bytes(least);
  if (const int64_t buffer = option("NCCL_SOCK_SEND_BUF"); buffer > 0) common_.send_buffer = Bytes(buffer);
  if (const int64_t limit = option("NCCL_SOCK_NOTSENT_LOWAT"); limit > 0) unsent_limit_ = Bytes(limit);
  if (option("NCCL_SOCK_BUSY_POLL") > 0) polling_gain_ = constants_.duration("socket.interrupt");
  warnings_.insert(
      {Warning::Code::kUnvalidated,
       "no public Fast Socket measurement states its set-up, and ours is on loopback; calibrate cluster.socket before "
       "trusting its gain (docs/sockets.md)"});
}

// With E engines, Fast Socket reconnects until socket j arrives on a CPU that is E + j modulo 2E.
int Sockets::receive_cpu(int socket, uint64_t flow_hash) const {
  const int choices = engines_ > 0 ? spec_.receive_cpus / (2 * engines_) : 0;
  if (choices == 0) return static_cast<int>(flow_hash % spec_.receive_cpus);
  return static_cast<int>(flow_hash % choices) * 2 * engines_ + engines_ + socket;
}

// By socket, the flows on its receive CPU. A collective moves at the pace of its slowest connection, so all are given
// the unluckiest one's lot, which keeps the ranks alike and the simulation small.
std::vector<int> Sockets::worst_sharing(const NodeLoad& node_load) const {
  std::vector<int> worst(sockets_, 1);
  if (spec_.receive_cpus == 0) return worst;
  const auto badness = [](const std::vector<int>& sharing) {
    return std::pair(std::ranges::max(sharing), std::accumulate(sharing.begin(), sharing.end(), 0));
  };
  const int flows = node_load.connections_per_node * sockets_;
  std::vector<int> cpus(flows);
  std::vector<int> sharing(sockets_);
  for (int node = 0; node < std::clamp(kMostPlacedFlows / flows, 1, node_load.nodes); ++node) {
    std::vector<int> flows_on(spec_.receive_cpus);
    for (int flow = 0; flow < flows; ++flow) {
      cpus[flow] = receive_cpu(flow % sockets_, hash_of(seed_, node, flow));
      ++flows_on[cpus[flow]];
    }
    for (int first = 0; first < flows; first += sockets_) {
      for (int socket = 0; socket < sockets_; ++socket) sharing[socket] = flows_on[cpus[first + socket]];
      if (badness(sharing) > badness(worst)) worst = sharing;
    }
  }
  return worst;
}

// Of as many connections as there are if each GPU has a communicator of its own, the one with the slowest flow.
uint64_t Sockets::unluckiest_draw(const SocketSetup& setup) const {
  const int64_t connections =
      std::min<int64_t>(int64_t{cluster_.gpu_count()} * setup.connections_per_node, kMostPlacedFlows / sockets_);
  std::pair<Rate, uint64_t> slowest{Rate(kUnlimited), 0};
  for (int64_t connection = 0; connection < connections; ++connection) {
    const uint64_t draw = hash_of(seed_, connection);
    for (int socket = 0; socket < sockets_; ++socket) {
      if (const Rate rate = setup.rate_of(socket, draw); rate < slowest.first) slowest = {rate, draw};
    }
  }
  return slowest.second;
}

SocketSetup Sockets::setup_for(const NodeSpec& node, const NodeLoad& node_load, Duration round_trip,
                               double bytes_per_payload) const {
  SocketSetup setup = common_;
  setup.bytes_per_payload = bytes_per_payload;
  setup.round_trip = round_trip;
  setup.thread_rate = socket_thread_rate(node, spec_, constants_);
  if (setup.zero_copy_from) setup.zero_copy_rate = setup.thread_rate / constants_.number("socket.zero_copy_cost");
  if (spec_.flow_rates.empty()) setup.spread = spec_.flow_spread;
  setup.drift = spec_.flow_drift;
  if (setup.drift > 0) setup.drift_time = std::max(constants_.duration("socket.drift_time"), microseconds(1));

  Rate window_rate = setup.send_buffer / round_trip;
  if (spec_.loss > 0) {
    const Bytes packet = cluster_.fabric().spec().mtu;
    setup.loss_per_byte = spec_.loss / packet.real();
    // The mean window of a flow that halves it at each loss and adds a packet each round trip (Mathis's formula).
    window_rate = std::min(window_rate, packet / round_trip * std::sqrt(1.5 / spec_.loss));
  }
  const Rate usual = spec_.flow_rate.value_or(spec_.nic == SocketNic::kEna
                                                  ? std::min(setup.thread_rate, constants_.rate("socket.ena.flow_rate"))
                                                  : setup.thread_rate);
  const std::vector<int> sharing = worst_sharing(node_load);
  for (int socket = 0; socket < sockets_; ++socket) {
    setup.flow_rates.push_back(spec_.flow_rates.empty() ? usual : spec_.flow_rates[socket % spec_.flow_rates.size()]);
    const Rate cpu_share = sharing[socket] == 1
                               ? Rate(kUnlimited)
                               : at_least_one_flow(constants_.rate("socket.receive_cpu_rate"), spec_) / sharing[socket];
    setup.ceilings.push_back(std::min(window_rate, cpu_share));
  }
  setup.kernel_buffer = setup.send_buffer;
  if (unsent_limit_) setup.send_buffer = std::min(setup.send_buffer, *unsent_limit_ + kOffloadSegment);

  setup.cores = spec_.cores;
  setup.callers = 2 * node_load.ranks;
  setup.connections_per_node = node_load.connections_per_node;
  if (setup.may_lack_cores()) {
    setup.nodes = node_load.nodes;
    setup.crowded_copy = constants_.number("socket.crowded_copy");
    setup.wake_wait = setup.spins ? Duration() : constants_.duration("socket.wake_wait");
    if (setup.deals_dynamically) setup.core_wait = constants_.duration("socket.core_wait");
    warnings_.insert({Warning::Code::kFinding, fmt::format("NCCL's polling threads can outnumber a node's {} cores, "
                                                           "which stalls TCP flows; check cluster.socket.cores",
                                                           setup.cores)});
  }
  setup.signature = signature_of(setup);
  return setup;
}

void Sockets::carry(Path& path, GpuId from, GpuId to, double inflation, int channels, const NodeLoad& node_load,
                    uint64_t connection_hash) const {
  const NodeSpec& sender = cluster_.node(cluster_.node_of(from)).spec();
  const NodeSpec& receiver = cluster_.node(cluster_.node_of(to)).spec();
  const NodeSpec& older = sender.pcie_gen < receiver.pcie_gen ? sender : receiver;
  PathTiming& timing = path.timing;
  const Duration round_trip = std::max(2 * timing.credit_latency, microseconds(1));
  const uint64_t kind = hash_of(older.pcie_gen, round_trip.count(), inflation, channels, node_load.nodes,
                                node_load.ranks, node_load.connections_per_node);
  auto found = setups_.find(kind);
  if (found == setups_.end()) {
    found = setups_.emplace(kind, setup_for(older, node_load, round_trip, inflation / channels)).first;
    if (spec_.unluckiest) unluckiest_draws_[kind] = unluckiest_draw(found->second);
  }
  const SocketSetup& setup = found->second;
  uint64_t draw = setup.spread > 0 || setup.varies_in_time() ? connection_hash : 0;
  if (draw != 0 && spec_.unluckiest) draw = unluckiest_draws_[kind];
  timing.sockets = {&setup, draw, hash_of(setup.signature, draw)};
  timing.latency -= std::min(polling_gain_, timing.latency);

  Rate peak;
  for (int socket = 0; socket < sockets_; ++socket) peak += setup.rate_of(socket, draw);
  // A drifting flow is at times faster than its mean.
  if (setup.drift > 0) peak = Rate(kUnlimited);
  path.wire.cap = std::min(peak, setup.thread_rate * std::max(1, setup.threads)) / setup.bytes_per_payload;
  add_host_uses(path, from, to, inflation, channels, node_load.message, setup);
}

// Each use of the sender's is followed by the receiver's, which the packet engine relies on.
void Sockets::add_host_uses(Path& path, GpuId from, GpuId to, double inflation, int channels, Bytes message,
                            const SocketSetup& setup) const {
  const double sending = std::min(constants_.number("socket.sender_share"), 1.0);
  // Half of a message's cost falls on each end.
  const double handling = in_seconds(constants_.duration("socket.message_time")) / 2 * setup.thread_rate.count();
  const double for_messages = message > Bytes() ? handling * channels / message.real() : 0;
  const double for_bytes = 2 * inflation * (setup.threads > 0 ? helpers_work(setup, constants_) : 1);
  const bool is_in_place = setup.zero_copy_from && std::min(setup.piece, message) >= *setup.zero_copy_from;
  const double saving = is_in_place ? setup.thread_rate / setup.zero_copy_rate : 1;
  const std::array ends{std::pair(from, sending * saving * for_bytes + for_messages),
                        std::pair(to, (1 - sending) * for_bytes + for_messages)};
  for (const auto& [gpu, work] : ends) path.wire.uses.push_back({cluster_.cores(cluster_.node_of(gpu)), work});
  if (setup.threads > 0) return;
  for (const auto& [gpu, work] : ends) path.wire.uses.push_back({cluster_.proxy_thread(gpu), work});
}

}  // namespace gradwire
