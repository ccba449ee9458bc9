#include "models/nccl/channel_builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "models/nccl/chunking.h"
#include "sim/error.h"

namespace gradwire::nccl {
namespace {

constexpr Bytes kHugeCall = gibibytes(1024);
constexpr double kChannelsOfFence = 16;

std::string protocol_constant(Protocol protocol, const char* quantity) {
  constexpr std::array kPrefixes{"nccl.ll.", "nccl.ll128.", "nccl.simple."};
  return std::string(kPrefixes.at(static_cast<size_t>(protocol))) + quantity;
}

// That enter a node, on average. A tree over N nodes has N - 1 edges, each with a connection both ways.
int connections_per_node(const Communicator& comm, Choice choice) {
  const Algorithm algorithm = choice.method.algorithm;
  if (algorithm == Algorithm::kP2p) return choice.channels * comm.most_members;
  if (comm.nodes() == 1 || (algorithm != Algorithm::kTree && algorithm != Algorithm::kNvlsTree)) return choice.channels;
  return static_cast<int>(ceil_div(int64_t{2} * (comm.nodes() - 1) * choice.channels, comm.nodes()));
}

}  // namespace

ChannelBuilder::ChannelBuilder(const Hardware& hardware, const Communicator& communicator, Op operation, Choice chosen)
    : comm(communicator),
      op(operation),
      choice(chosen),
      hardware_(hardware),
      builder_(hardware.cluster, hardware.link_numbers),
      window_(window_for(op, choice.method)),
      block_rates_(hardware.cluster.spec().groups.size()) {
  const auto [algorithm, protocol] = choice.method;
  const bool is_p2p = algorithm == Algorithm::kP2p;
  step_overhead_ = constants().duration(is_p2p && protocol == Protocol::kSimple ? "nccl.p2p.step"
                                                                                : protocol_constant(protocol, "step"));
  if (protocol == Protocol::kSimple) {
    // A fence waits for the stores of the GPU's other blocks too.
    const double crowding = std::pow(choice.channels / kChannelsOfFence, constants().number("nccl.fence_growth"));
    fence_ =
        constants().duration(constants().name_for("nccl", cluster().gpu(comm.gpus.front()).architecture, "fence")) *
        crowding;
  } else {
    traffic_ = {.inflation = protocol == Protocol::kLl ? 2 : 128.0 / 120,
                .flagged = true,
                .granule = constants().bytes(protocol_constant(protocol, "granule")).real()};
  }
  if (comm.nodes() > 1) stall_ = stall_of_crossing();
  if (is_p2p) traffic_.channels = choice.channels;
  traffic_.node_load = {comm.nodes(), comm.most_members, connections_per_node(comm, choice),
                        chunking_for(settings(), comm, {op, kHugeCall}, choice).slice};

  // Senders that keep no common time collide where they converge.
  if (cluster().fabric().spec().routing == Routing::kIdeal) return;
  if (op == Op::kAllToAll && comm.ranks() > 2) wiring().efficiency = constants().number("nccl.alltoall.efficiency");
  if (algorithm == Algorithm::kTree && comm.nodes() > 2)
    wiring().efficiency = constants().number("nccl.tree.efficiency");
  traffic_.efficiency = wiring().efficiency;
  traffic_.inflation /= traffic_.efficiency;
}

Traffic ChannelBuilder::traffic(int channel) const {
  Traffic traffic = traffic_;
  traffic.channel = channel;
  return traffic;
}

int ChannelBuilder::fold_channels(int period) {
  // Each connection draws its own way through the fabric, or its own sockets.
  const bool is_drawn =
      cluster().fabric().spec().routing == Routing::kEcmp || is_kernel_tcp(cluster().spec().transport);
  if (!hardware_.may_fold || (comm.nodes() > 1 && is_drawn) || choice.channels % period != 0) return choice.channels;
  copies_ = choice.channels / period;
  return period;
}

int ChannelBuilder::fold_channels() {
  const auto repeats_after = [&](int period) {
    if (choice.channels % period != 0) return false;
    for (const Island& island : comm.islands) {
      for (int channel = period; channel < choice.channels; ++channel) {
        if (graph_channel(island, channel) != graph_channel(island, channel - period)) return false;
      }
    }
    return true;
  };
  int period = 1;
  while (!repeats_after(period)) ++period;
  return fold_channels(period);
}

void ChannelBuilder::reserve(size_t connections) {
  // Some 4 GB.
  constexpr size_t kMostConnections = 6'000'000;
  if (connections > kMostConnections) {
    throw InputError(fmt::format(
        "{} {} on {} ranks has {:.1f} million connections, and at most {} million fit in memory; "
        "use fewer ranks, or a lower NCCL_MAX_NCHANNELS",
        name_of(choice.method.algorithm), name_of(op), comm.ranks(), 1e-6 * connections, kMostConnections / 1'000'000));
  }
  builder_.reserve(connections);
}

ConnectionId ChannelBuilder::connect(const Path& path, bool from_block) {
  const size_t first_use = wiring().uses.size();
  PathTiming timing = path.timing;
  if (from_block) timing.latency += fence_;
  const ConnectionId id = builder_.connect(path, timing, window_);
  for (Use& use : std::span(wiring().uses).subspan(first_use)) use.coefficient *= copies_;
  return id;
}

ConnectionId ChannelBuilder::connect_inside(GpuId from, GpuId to) {
  const auto [first, is_new] = first_inside_.try_emplace(int64_t{from} << 32 | to, wiring().connections.size());
  if (!is_new) return builder_.duplicate(first->second);
  transports().local_path(from, to, traffic(0), path_);
  return connect(path_);
}

// Now and then a proxy thread loses its core, or a message meets a queue. A ring passes that delay on to every rank, so
// a crossing waits if any of the M that happen at once is stalled: by D (1 - (1 - q)^M), for stalls of D with chance q.
// Kernel TCP has its own model of busy cores.
Duration ChannelBuilder::stall_of_crossing() const {
  if (choice.method.algorithm != Algorithm::kRing || is_kernel_tcp(cluster().spec().transport)) return {};
  const int crossings = comm.nodes() * std::min(choice.channels, comm.heads);
  return constants().duration("nccl.stall.time") *
         (1 - std::pow(1 - constants().number("nccl.stall.chance"), crossings));
}

ConnectionId ChannelBuilder::connect_across(const Endpoint& from, const Endpoint& to, int channel) {
  transports().network_path(from, to, traffic(channel), path_);
  // LL's buffers are in host memory, where the proxy thread checks every flag before it sends.
  if (choice.method.protocol == Protocol::kLl)
    path_.wire.cap = std::min(path_.wire.cap, constants().rate("nccl.ll.net_rate"));
  path_.timing.latency += stall_;
  const ConnectionId id = connect(path_);
  proxied_.push_back({id, from.relay >= 0 ? from.relay : from.gpu, to.gpu});
  return id;
}

// A GPU has one proxy thread, which goes round all its connections. The constants are for one each way.
void ChannelBuilder::share_proxies() {
  std::unordered_map<GpuId, int> served;
  for (const Proxied& each : proxied_) ++served[each.sender], ++served[each.receiver];
  for (const Proxied& each : proxied_) {
    double pairs = std::max(served[each.sender], served[each.receiver]) * copies_ / 2.0;
    // An idle socket costs next to nothing, and a tree's parent and children send at different times.
    if (is_kernel_tcp(cluster().spec().transport)) pairs = std::min<double>(pairs, choice.channels);
    const SharedTiming*& shared = wiring().connections[each.connection].timing;
    PathTiming timing = *shared;
    MessageCosts& messages = timing.messages;
    messages.gap = messages.gap * pairs;
    messages.eager_rate = messages.eager_rate / pairs;
    shared = builder_.shared(timing);
  }
}

Wiring ChannelBuilder::finish() {
  share_proxies();
  return std::move(wiring());
}

Rate ChannelBuilder::block_rate(GpuId gpu) {
  Rate& rate = block_rates_[cluster().group_of(cluster().node_of(gpu))];
  if (rate == Rate()) {
    rate = constants().rate(constants().name_for("nccl", cluster().gpu(gpu).architecture, "block_rate"));
    const Protocol protocol = choice.method.protocol;
    if (protocol != Protocol::kSimple) rate = rate * constants().number(protocol_constant(protocol, "block_share"));
  }
  return rate * cluster().gpu_speed(gpu);
}

// The two share their SM's way to memory. While a pipeline fills or drains, each has that to itself, and one that waits
// for LL128's flags has its barriers behind it.
void ChannelBuilder::add_half_block(GpuId gpu, double share) {
  if (!lone_half_) {
    const bool polls_flags = choice.method.protocol == Protocol::kLl128;
    lone_half_ = {constants().number("nccl.lone_direction_gain"),
                  polls_flags ? std::min(step_overhead_, constants().duration("nccl.ll.step")) : step_overhead_};
  }
  const Rate steady = block_rate(gpu) * share;
  wiring().add_worker(steady * lone_half_->gain, lone_half_->overhead, {steady, step_overhead_});
}

Wiring wiring_of(const Hardware& hardware, const Communicator& comm, Op op, Choice choice) {
  precondition(comm.ranks() > 1 && choice.channels > 0, "a wiring joins two ranks or more, by a channel or more");
  ChannelBuilder builder(hardware, comm, op, choice);
  switch (choice.method.algorithm) {
    case Algorithm::kRing: connect_rings(builder); break;
    case Algorithm::kPat: connect_pat(builder); break;
    case Algorithm::kTree:
    case Algorithm::kSwitchMl:
    case Algorithm::kCollNetChain: connect_trees(builder); break;
    case Algorithm::kP2p: connect_p2p(builder); break;
    default: connect_heads(builder);
  }
  return builder.finish();
}

}  // namespace gradwire::nccl
