#include "models/nccl/channel_builder.h"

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

}  // namespace

ChannelBuilder::ChannelBuilder(const Hardware& hardware, const Communicator& communicator, Op operation, Choice chosen)
    : comm(communicator),
      op(operation),
      choice(chosen),
      hardware_(hardware),
      builder_(hardware.cluster),
      window_(window_for(op, choice.method)),
      block_rates_(hardware.cluster.spec().groups.size()) {
  const auto [algorithm, protocol] = choice.method;
  const bool is_p2p = algorithm == Algorithm::kP2p;
  step_overhead_ = constants().duration(is_p2p && protocol == Protocol::kSimple ? "nccl.p2p.step"
                                                                                : protocol_constant(protocol, "step"));
  if (protocol == Protocol::kSimple) {
    // A fence waits for the stores of the GPU's other blocks too.
    const double crowding = std::pow(choice.channels / kChannelsOfFence, constants().number("nccl.fence_growth"));
    fence_ = constants().duration("nccl." + cluster().gpu(comm.gpus.front()).architecture + ".fence") * crowding;
  } else {
    traffic_ = {.inflation = protocol == Protocol::kLl ? 2 : 128.0 / 120,
                .flagged = true,
                .granule = constants().bytes(protocol_constant(protocol, "granule")).real()};
  }
  if (is_p2p) traffic_.channels = choice.channels;
  traffic_.node_load = {comm.nodes(), comm.most_members, choice.channels * (is_p2p ? comm.most_members : 1),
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

ConnectionId ChannelBuilder::connect(const Path& path, bool from_block) {
  const size_t first_use = wiring().uses.size();
  const ConnectionId id = builder_.connect(path, window_);
  for (Use& use : std::span(wiring().uses).subspan(first_use)) use.coefficient *= copies_;
  if (from_block) wiring().connections[id].timing.latency += fence_;
  return id;
}

ConnectionId ChannelBuilder::connect_inside(GpuId from, GpuId to) {
  const auto [first, is_new] = first_inside_.try_emplace({from, to}, wiring().connections.size());
  if (!is_new) return builder_.duplicate(first->second);
  Traffic inside = traffic(0);
  if (inside.flagged) inside.inflation /= constants().number("nccl.flagged.link_share");
  transports().local_path(from, to, inside, path_);
  return connect(path_);
}

ConnectionId ChannelBuilder::connect_across(const Endpoint& from, const Endpoint& to, int channel) {
  transports().network_path(from, to, traffic(channel), path_);
  // LL's buffers are in host memory, where the proxy thread checks every flag before it sends.
  if (choice.method.protocol == Protocol::kLl)
    path_.wire.cap = std::min(path_.wire.cap, constants().rate("nccl.ll.net_rate"));
  // Around a long ring of lone GPUs, channels come to take turns at the NIC, so one's block works while another sends.
  // LL128 has one slice in flight, and simulated channels that stay in step would leave the NIC idle instead.
  path_.timing.streams |=
      choice.method == Method{Algorithm::kRing, Protocol::kLl128} && comm.most_members == 1 && comm.ranks() > 2;
  const ConnectionId id = connect(path_);
  proxied_.push_back({id, from.relay >= 0 ? from.relay : from.gpu, to.gpu});
  return id;
}

// A GPU has one proxy thread, which goes round all its connections. The constants are for one each way.
void ChannelBuilder::share_proxies() {
  std::unordered_map<GpuId, int> served;
  for (const Proxied& each : proxied_) ++served[each.sender], ++served[each.receiver];
  for (const Proxied& each : proxied_) {
    const double pairs = std::max(served[each.sender], served[each.receiver]) * copies_ / 2.0;
    Duration& gap = wiring().connections[each.connection].timing.messages.gap;
    gap = gap * pairs;
  }
}

void ChannelBuilder::speed_up_local_writers() {
  const auto writes_locally = [&](const Wiring::Primitive& primitive) {
    // A send has a fraction of a block, which is the limit wherever it writes.
    if (choice.method.algorithm == Algorithm::kP2p) return primitive.outputs.count == 0;
    return std::ranges::all_of(wiring().at(primitive.outputs),
                               [&](ConnectionId id) { return wiring().connections[id].store.uses.count == 0; });
  };
  const double gain = constants().number("nccl.local_gain");
  for (Wiring::Worker& worker : wiring().workers) {
    if (std::ranges::all_of(wiring().primitives_of(worker), writes_locally)) worker.rate = worker.rate * gain;
  }
}

Wiring ChannelBuilder::finish() {
  share_proxies();
  speed_up_local_writers();
  return std::move(wiring());
}

Rate ChannelBuilder::block_rate(GpuId gpu) {
  Rate& rate = block_rates_[cluster().group_of(cluster().node_of(gpu))];
  if (rate == Rate()) {
    rate = constants().rate("nccl." + cluster().gpu(gpu).architecture + ".block_rate");
    const Protocol protocol = choice.method.protocol;
    if (protocol != Protocol::kSimple) rate = rate * constants().number(protocol_constant(protocol, "block_share"));
  }
  return rate * cluster().gpu_speed(gpu);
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
