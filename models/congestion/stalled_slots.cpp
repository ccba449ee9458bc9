#include "models/congestion/stalled_slots.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "models/nccl/chunking.h"
#include "models/nccl/reduction_tree.h"

namespace gradwire {
namespace {

// Over all trials; some milliseconds.
constexpr int64_t kMostBursts = 1 << 19;
constexpr int64_t kMostSlotTrials = 32;

// A burst is the packets that a worker sends, and sends again, together. Burst b takes group b mod g of the slots.
struct Bursts {
  int64_t count;
  int64_t groups;
  int64_t of_message;
  int64_t buffered;  // Messages.
  double pace;       // Seconds, as are the next two.
  double round_trip;
  double timeout;
  double loss;    // Of one packet.
  double copies;  // Of a burst's packets, to the switch and from it, for all workers.
};

// What has arrived is kept, so a group waits k timeouts only if one copy is lost k times running.
double timeouts_of(const Bursts& bursts, double no_loss, double luck) {
  if (luck < no_loss) return 0;
  return std::floor(std::log(-std::expm1(std::log(luck) / bursts.copies)) / std::log(bursts.loss));
}

double time_of_trial(const Bursts& bursts, uint64_t draw) {
  const double no_loss = std::pow(1 - bursts.loss, bursts.copies);
  std::vector<double> group_free(bursts.groups);
  std::vector<double> buffer_free(bursts.buffered);
  double offered = 0;
  double all_summed = 0;
  for (int64_t burst = 0; burst < bursts.count; ++burst) {
    double& buffer = buffer_free[burst / bursts.of_message % bursts.buffered];
    if (burst % bursts.of_message == 0) offered = std::max(offered, buffer);
    offered += bursts.pace;
    double& group = group_free[burst % bursts.groups];
    group = std::max(group, offered) + bursts.round_trip +
            bursts.timeout * timeouts_of(bursts, no_loss, uniform_draw(scramble(++draw)));
    buffer = all_summed = std::max(all_summed, group);
  }
  return all_summed;
}

}  // namespace

Duration time_with_stalled_slots(const KernelPlan& plan) {
  const SwitchMlSpec& spec = plan.hardware.switchml;
  const nccl::Communicator& comm = plan.comm();
  const Cluster& cluster = plan.hardware.cluster;
  const SwitchMl switchml = nccl::switchml_of(plan.hardware, comm);
  const double burst_bytes = spec.payload().real() * spec.packets_per_message();
  const Rate port = std::min(spec.port_rate(), cluster.node(cluster.node_of(comm.gpus.front())).spec().nic_rate);
  const Rate rate = std::min(switchml.host_rate(), port * (spec.payload().real() / spec.packet_bytes()));
  const int64_t channels = ceil_div(plan.choice.channels, std::min(plan.choice.channels, comm.heads));
  const auto of_message =
      static_cast<int64_t>(std::max(1.0, std::ceil(plan.chunking.slice.real() * plan.choice.widening / burst_bytes)));
  const int64_t all = of_message * channels * plan.chunking.rounds * plan.chunking.slices;
  const Bursts bursts{.count = std::min(all, kMostBursts),
                      .groups = std::max(1, spec.slots / spec.packets_per_message()),
                      .of_message = of_message,
                      .buffered = channels * nccl::window_for(plan.call.op, plan.choice.method),
                      .pace = burst_bytes / rate.count(),
                      .round_trip = in_seconds(switchml.round_trip()),
                      .timeout = in_seconds(spec.timeout),
                      .loss = spec.loss,
                      .copies = 2.0 * comm.nodes() * spec.packets_per_message()};
  const int64_t trials = std::min(kMostBursts / bursts.count, kMostSlotTrials);
  double sum = 0;
  for (int64_t trial = 0; trial < trials; ++trial) sum += time_of_trial(bursts, hash_of(trial));
  return seconds(sum * static_cast<double>(all) / static_cast<double>(trials * bursts.count));
}

}  // namespace gradwire
