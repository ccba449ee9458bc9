#include "scenario/packet_counters.h"

#include <cmath>

namespace gradwire {
namespace {

constexpr std::array kPacketCounts{
    std::pair{"packets", &PacketCounters::packets},   std::pair{"retransmissions", &PacketCounters::retransmissions},
    std::pair{"timeouts", &PacketCounters::timeouts}, std::pair{"drops", &PacketCounters::drops},
    std::pair{"losses", &PacketCounters::losses},     std::pair{"pauses", &PacketCounters::pauses},
    std::pair{"marks", &PacketCounters::marks},       std::pair{"cnps", &PacketCounters::cnps},
    std::pair{"sums", &PacketCounters::sums}};

}  // namespace

PacketCounters counters_of(const PacketRun& run) {
  const auto figure = [&run](const char* name) { return run.figures.contains(name) ? run.figures.at(name) : 0; };
  PacketCounters counters{.paused_s = figure("paused"),
                          .max_queue = Bytes(std::llround(figure("max_queue"))),
                          .mean_queue = Bytes(std::llround(figure("mean_queue"))),
                          .deepest_link = run.deepest_link};
  for (const auto& [name, count] : kPacketCounts) counters.*count = std::llround(figure(name));
  return counters;
}

PacketCounters total_counters(const std::vector<PacketCall>& calls) {
  PacketCounters total;
  for (const PacketCall& call : calls) {
    const PacketCounters counters = counters_of(call.run);
    for (const auto& [name, count] : kPacketCounts) total.*count += counters.*count;
    total.paused_s += counters.paused_s;
    if (counters.max_queue <= total.max_queue) continue;
    total.max_queue = counters.max_queue;
    total.mean_queue = counters.mean_queue;
    total.deepest_link = counters.deepest_link;
  }
  return total;
}

}  // namespace gradwire
