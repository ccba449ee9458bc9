#include "models/congestion/congestion.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/congestion/losses.h"
#include "models/congestion/stalled_slots.h"
#include "sim/error.h"

namespace gradwire {
namespace {

// A link that is busy for less of the call is not what holds its senders back, and drains between their bursts.
constexpr double kLeastBusyShare = 0.5;

void require_timeout(const nccl::Settings& settings) {
  if (verbs_timeout(settings) == 0)
    settings.fail("NCCL_IB_TIMEOUT", "with no timeout, a queue pair that loses its last packet waits for ever");
}

Warning warning_of_chance(std::string_view cause) {
  return {Warning::Code::kApproximated,
          fmt::format("{}. Times include what that costs on average, but a few timeouts more or fewer move a single "
                      "run far; --set engine=packet plays one for each seed",
                      cause)};
}

}  // namespace

bool Congestion::may_queue(const KernelPlan& plan, Duration time, FullestLink fullest) const {
  const Cluster& cluster = hardware_.cluster;
  const Transport transport = cluster.spec().transport;
  const bool is_tcp = is_kernel_tcp(transport);
  // Pauses alone keep a full link busy.
  const bool slows_or_drops = !options_.pfc || (options_.dcqcn && transport == Transport::kRoce);
  if (!is_tcp && !(is_verbs(transport) && slows_or_drops)) return false;
  const nccl::Algorithm algorithm = plan.choice.method.algorithm;
  if (nccl::is_chain_to_switch(algorithm) || fullest.busy < time * kLeastBusyShare) return false;
  if (cluster.kind(fullest.link) != LinkKind::kNic) return cluster.kind(fullest.link) == LinkKind::kFabric;
  return is_tcp || !cluster.spec().faults.empty() || cluster.spec().groups.size() > 1;
}

Congestion::Toll Congestion::toll_of_roce_queue(const StandingQueue& queue) {
  if (!options_.pfc) require_timeout(hardware_.settings);
  RoceQueues& queues = roce_queues_ ? *roce_queues_ : roce_queues_.emplace(hardware_, options_);
  const RoceQueues::Delay delay = queues.delay(queue);
  Toll toll{.delay = seconds(delay.seconds),
            .on_links = seconds(delay.seconds),
            .kind = delay.drops ? Bottleneck::Kind::kLossRecovery : Bottleneck::Kind::kDcqcn};
  if (delay.drops) toll.warnings.push_back(warning_of_chance("without PFC a switch overflows, and go-back-N recovers"));
  if (delay.collapses) {
    toll.warnings.push_back({Warning::Code::kIncomplete,
                             "a switch drops nearly all that is sent, so the time is only a rough extrapolation, and "
                             "NCCL may abort; turn on packet.pfc or packet.dcqcn"});
  }
  return toll;
}

// TCP's windows grow until the buffer overflows, and of the many flows that then lose a run of segments, some need a
// timeout. Others fill the link meanwhile, so only the last timeout shows. It follows a round trip through the queue.
Congestion::Toll Congestion::toll_of_tcp_queue(const StandingQueue& queue) const {
  const Constants& constants = hardware_.constants;
  const double room = bytes_until_drop(queue, constants);
  if (queue.flows * std::min(queue.window, queue.bytes * (1 - 1 / queue.overload)) < room) return {};
  return {.delay = constants.duration("packet.tcp_timeout") + seconds(room / queue.capacity),
          .warnings = {warning_of_chance("TCP's senders overflow a switch's buffer (incast)")}};
}

Congestion::Toll Congestion::toll_of_queue(const StandingQueue& queue) {
  // Both models have senders hear of a queue before it has changed much.
  if (2 * queue.cable_delay > hardware_.constants.duration("packet.ecn_low")) {
    return {.warnings = {{Warning::Code::kApproximated,
                          "senders outrun a long link, and hear of its queue only a round trip later; it is taken to "
                          "stay busy, which only --set engine=packet can check"}}};
  }
  return is_verbs(hardware_.cluster.spec().transport) ? toll_of_roce_queue(queue) : toll_of_tcp_queue(queue);
}

void Congestion::add_losses(const KernelPlan& plan, const LinkLoads& loads, Toll& toll) {
  const Transport transport = hardware_.cluster.spec().transport;
  if (!(is_kernel_tcp(transport) ? socket_loss_ > 0 : is_verbs(transport) && options_.loss > 0)) return;
  if (is_verbs(transport)) require_timeout(hardware_.settings);
  const bool leaves_leaf = std::ranges::any_of(
      loads.uses, [&](const Use& use) { return hardware_.cluster.kind(use.resource) == LinkKind::kFabric; });
  const auto [entry, is_new] =
      loss_delays_.try_emplace({plan.call, plan.choice, plan.comm().ranks(), plan.comm().nodes(), leaves_leaf});
  std::optional<LossDelay>& delay = entry->second;
  if (is_new) delay = delay_by_losses(plan, options_, socket_loss_);
  if (!delay) {
    toll.warnings.push_back(
        {Warning::Code::kIncomplete,
         fmt::format(
             "a {} of {} ranks is too large to work out which of its timeouts overlap, so they are left out and "
             "its time under loss is too low",
             name_of(plan.call.op), plan.comm().ranks())});
    return;
  }
  if (delay->is_rough) {
    toll.warnings.push_back({Warning::Code::kIncomplete,
                             fmt::format("the timeouts of a {} of {} ranks are extended from its first few steps, so "
                                         "its time under loss may be several times too high",
                                         name_of(plan.call.op), plan.comm().ranks())});
  }
  if (delay->mean > toll.delay) toll.kind = Bottleneck::Kind::kLossRecovery;
  toll.delay += delay->mean;
  toll.warnings.push_back(warning_of_chance("packets are lost at random"));
}

Congestion::Toll Congestion::toll(const KernelPlan& plan, const LinkLoads& loads, Duration time, FullestLink fullest) {
  if (plan.comm().nodes() < 2) return {};
  if (plan.choice.method.algorithm == nccl::Algorithm::kSwitchMl) {
    if (hardware_.switchml.loss <= 0) return {};
    return {.delay = std::max(Duration(), time_with_stalled_slots(plan) - time),
            .kind = Bottleneck::Kind::kSlotPoolTimeouts,
            .warnings = {warning_of_chance("SwitchML's slots stall for packets that are lost")}};
  }
  Toll toll;
  if (const auto queue = may_queue(plan, time, fullest) ? standing_queue(plan, loads) : std::nullopt)
    toll = toll_of_queue(*queue);
  add_losses(plan, loads, toll);
  return toll;
}

}  // namespace gradwire
