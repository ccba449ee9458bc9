#include "models/engine/packet.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kWidestAllToAllInPackets = 512;

}  // namespace

// Packets need every pair's connection, so no all-to-all is too wide to wire.
PacketEngine::PacketEngine(PacketRunner& packets, Shortcuts shortcuts)
    : packets_(packets), flow_(shortcuts, std::numeric_limits<int>::max()) {}

Timing PacketEngine::time_alone(const KernelPlan& plan) {
  if (plan.comm().nodes() == 1) return flow_.time_alone(plan);
  const int ranks = plan.comm().ranks();
  if (plan.call.op == Op::kAllToAll && ranks > kWidestAllToAllInPackets) {
    throw InputError(
        "engine", fmt::format("an all-to-all of {} ranks is beyond the limit of {} for \"packet\", which would need "
                              "gigabytes for its connections and hours for their packets; use fewer ranks, or \"flow\"",
                              ranks, kWidestAllToAllInPackets));
  }
  const Wiring& wiring = plan.wiring();
  const ClosedForm formula = closed_form(wiring, plan.chunking);
  // The formula stands in while the calls are only being noted.
  const Duration time =
      packets_.time(plan.hardware, wiring, plan.chunking, {plan.call, ranks, plan.choice, plan.repeats})
          .value_or(formula.time);
  return {.time = time, .latency = std::min(formula.latency, time), .from_packets = true};
}

std::unique_ptr<GroupRunner> PacketEngine::runner(Simulation& simulation, const GroupCalls& calls) {
  return flow_.runner(simulation, calls);
}

std::optional<Bottleneck::Kind> PacketEngine::congestion(const KernelPlan& plan) {
  return packets_.congestion(plan.wiring(), plan.chunking);
}

}  // namespace gradwire
