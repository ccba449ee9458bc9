#pragma once

#include <string>
#include <vector>

#include "models/engine/packet_call.h"

namespace gradwire {

struct PacketCounters {
  int64_t packets = 0;
  int64_t retransmissions = 0;
  int64_t timeouts = 0;
  int64_t drops = 0;   // At a full queue.
  int64_t losses = 0;  // On a link.
  int64_t pauses = 0;
  int64_t marks = 0;
  int64_t cnps = 0;
  int64_t sums = 0;
  double paused_s = 0;
  Bytes max_queue;
  Bytes mean_queue;
  std::string deepest_link;
};

PacketCounters counters_of(const PacketRun& run);
// Counts add up; the queue is the deepest of any call.
PacketCounters total_counters(const std::vector<PacketCall>& calls);

}  // namespace gradwire
