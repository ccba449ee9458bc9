#include "models/congestion/losses.h"

#include <algorithm>
#include <cmath>

#include "models/congestion/queue.h"
#include "models/engine/extrapolation.h"
#include "models/engine/player.h"
#include "models/nccl/channel_builder.h"

namespace gradwire {
namespace {

// In one trial, which is about a fifth of a second, and in all the trials of a smaller call.
constexpr double kMostLossySlices = 400'000;
constexpr double kSlicesOfTrials = 100'000;
constexpr double kMostLossyTrials = 32;
constexpr int kWidestLossyAllToAll = 256;
// TCP sends a segment again once this many later ones have been acknowledged.
constexpr double kDuplicateAcks = 3;

// A Poisson variable. Beyond a few dozen it is nearly normal.
double count_of_events(double mean, uint64_t hash) {
  if (mean > 30) return std::max(0.0, std::round(mean + std::sqrt(mean) * normal_draw(hash)));
  double count = 0;
  double chance = std::exp(-mean);
  double left = uniform_draw(hash) - chance;
  while (left > 0 && chance > 0) {
    chance *= mean / ++count;
    left -= chance;
  }
  return count;
}

// How one wire's protocol fares, for each of its messages.
struct WireLosses {
  double losses = 0;       // On average.
  double relapse = 0;      // The chance that the recovery from one fails too.
  double tail_loss = 0;    // The chance of a loss that nothing later in the message gives away.
  double resent_time = 0;  // Seconds of sending that one loss wastes.
};

class LossModel {
 public:
  LossModel(const KernelPlan& plan, const PacketOptions& options, double socket_loss)
      : plan_(plan),
        is_tcp_(is_kernel_tcp(plan.hardware.cluster.spec().transport)),
        loss_(is_tcp_ ? socket_loss : options.loss) {
    const Constants& constants = plan.hardware.constants;
    timeout = is_tcp_ ? constants.duration("packet.tcp_timeout") : seconds(verbs_timeout(plan.hardware.settings));
    second_request = is_tcp_ ? timeout : constants.duration("packet.nak_interval");
  }

  // TCP sends again only what was lost, which its sockets' model counts. It needs a timeout where that is lost too.
  WireLosses of_sockets(double bytes, int sockets) const {
    const double packets = packets_in(bytes);
    return {packets * loss_, loss_, any_lost(std::min(packets, sockets * kDuplicateAcks), loss_)};
  }

  // Go-back-N discards all that was sent in the round trip after a loss. The receiver asks once, so a timeout follows
  // if its request is lost, or the packet once more. A message's last packet and its acknowledgement have no follower.
  WireLosses of_queue_pairs(double bytes, const Crossing& crossing) const {
    const Cluster& cluster = plan_.hardware.cluster;
    const Port from{crossing.from.node, crossing.from.first_port};
    const Port to{crossing.to.node, crossing.to.first_port};
    const int links = 1 + cluster.fabric().switches_between(from, to);
    const bool is_roce = cluster.spec().transport == Transport::kRoce;
    const Duration hop = plan_.hardware.constants.duration(is_roce ? "fabric.ethernet_hop" : "fabric.infiniband_hop");
    const Duration on_wire = cluster.fabric().spec().mtu / cluster.capacity(cluster.nic_port(from));
    const Duration round_trip = 2 * (hop * links + cluster.fabric().cable_latency(from, to)) + on_wire * (links + 2);
    const double lost = any_lost(links, loss_);
    const double pairs = static_cast<double>(plan_.hardware.settings.integer("NCCL_IB_QPS_PER_CONNECTION", 1, 1, 128) *
                                             crossing.channels * std::max(crossing.from.ports, crossing.to.ports));
    return {packets_in(bytes) * lost / (1 - lost), any_lost(2, lost), any_lost(pairs, lost),
            in_seconds(round_trip) / pairs};
  }

  std::vector<WireLosses> by_connection(const Wiring& wiring) const {
    std::vector<WireLosses> all(wiring.connections.size());
    const Crossing* next = wiring.crossings.data();
    for (ConnectionId id = 0; id < all.size(); ++id) {
      const Wiring::Connection& connection = wiring.connections[id];
      if (!connection.timing->has_wire) continue;
      const Crossing& crossing = *next++;
      if (crossing.from.ports == 0 || crossing.to.ports == 0) continue;
      const double bytes = plan_.chunking.slice.real() * connection.scale * crossing.inflation;
      const SocketSetup* const setup = connection.timing->sockets.setup;
      if (setup == nullptr) {
        all[id] = of_queue_pairs(bytes, crossing);
      } else {
        const double pieces = std::ceil(bytes / setup->piece.real());
        all[id] = of_sockets(bytes, static_cast<int>(std::min<double>(pieces, setup->sockets() * crossing.channels)));
      }
    }
    return all;
  }

  Duration timeout;
  Duration second_request;

 private:
  static double any_lost(double count, double chance) { return -std::expm1(count * std::log1p(-chance)); }
  double packets_in(double bytes) const { return std::ceil(bytes / plan_.hardware.cluster.fabric().spec().mtu.real()); }

  const KernelPlan& plan_;
  bool is_tcp_;
  double loss_;
};

class DrawnSetbacks : public Setbacks {
 public:
  DrawnSetbacks(const LossModel& model, std::span<const WireLosses> wires, uint64_t draw)
      : model_(model), wires_(wires), draw_(draw) {}

  Setback draw(ConnectionId id) override {
    const WireLosses& wire = wires_[id];
    const double losses = count_of_events(wire.losses, scramble(++draw_));
    const double relapses = count_of_events(losses * wire.relapse / (1 - wire.relapse), scramble(++draw_));
    const Duration resending = seconds(losses * wire.resent_time);
    // A queue pair's receiver asks again after a while, if packets still come then. TCP's sender waits regardless.
    if (relapses > 0)
      return {resending, model_.timeout * relapses, model_.timeout * (relapses - 1) + model_.second_request};
    return {resending, uniform_draw(scramble(++draw_)) < wire.tail_loss ? model_.timeout : Duration()};
  }

 private:
  const LossModel& model_;
  std::span<const WireLosses> wires_;
  uint64_t draw_;
};

double slices_in(const Wiring& wiring, const Chunking& chunking) {
  double chunks = 0;
  for (const Wiring::Primitive& primitive : wiring.primitives)
    chunks += static_cast<double>(wiring.chunks_in(primitive, chunking.rounds));
  return chunks * static_cast<double>(chunking.slices * (wiring.is_ring ? 1 : chunking.rounds));
}

}  // namespace

std::optional<LossDelay> delay_by_losses(const KernelPlan& plan, const PacketOptions& options, double socket_loss) {
  if (plan.call.op == Op::kAllToAll && plan.comm().ranks() > kWidestLossyAllToAll) return std::nullopt;
  // Each channel has its own luck, so none may stand for another.
  nccl::Hardware unfolded = plan.hardware;
  unfolded.may_fold = false;
  Wiring wiring = nccl::wiring_of(unfolded, plan.comm(), plan.call.op, plan.choice);
  Chunking chunking = plan.chunking;
  const MainLoop loop = main_loop(wiring, chunking);
  const double affordable = static_cast<double>(loop.iterations) * kMostLossySlices / slices_in(wiring, chunking);
  double share_played = 1;
  if (affordable < static_cast<double>(loop.iterations)) {
    // Even a slice or two each shows how the timeouts of many connections add up.
    if (affordable < 2) return std::nullopt;
    set_main_loop(wiring, chunking, static_cast<int64_t>(affordable));
    share_played = std::floor(affordable) / static_cast<double>(loop.iterations);
  }

  const LossModel model(plan, options, socket_loss);
  const std::vector<WireLosses> wires = model.by_connection(wiring);
  const int trials = static_cast<int>(std::clamp(kSlicesOfTrials / slices_in(wiring, chunking), 1.0, kMostLossyTrials));
  Duration mean;
  for (int trial = 0; trial < trials; ++trial) {
    DrawnSetbacks setbacks(model, wires, hash_of(trial));
    mean += play_alone(wiring, chunking, &setbacks) / trials;
  }
  return LossDelay{std::max(Duration(), mean - play_alone(wiring, chunking)) / share_played,
                   share_played < 1 && affordable < static_cast<double>(loop.settled)};
}

}  // namespace gradwire
