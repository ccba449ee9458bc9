#pragma once

#include <array>
#include <map>

#include "models/congestion/dcqcn.h"
#include "models/congestion/queue.h"
#include "models/engine/packet_options.h"

namespace gradwire {

// What a standing queue costs RDMA: how much later its slowest flow ends than if the link were always busy with bytes
// that count. It follows a sample of the queue's flows packet by packet, by the rules of ECN, DCQCN, PFC and go-back-N,
// and knows nothing else of the call. That takes milliseconds, and like queues share the answer.
class RoceQueues {
 public:
  struct Rules {
    bool pauses = true;
    bool marks = true;
    double packet_bytes = 0;
    double ecn_low = 0;  // Seconds of queue.
    double ecn_high = 0;
    double ecn_probability = 0;
    int64_t cnp_interval = 0;  // Picoseconds, as are the next two.
    int64_t nak_interval = 0;
    int64_t timeout = 0;
    Dcqcn::Settings dcqcn;
  };
  struct Delay {
    double seconds = 0;
    bool drops = false;
    bool collapses = false;  // So little got through that the rest is extrapolated.
  };

  RoceQueues(const nccl::Hardware& hardware, const PacketOptions& options);

  Delay delay(const StandingQueue& queue);

 private:
  const Constants& constants_;
  Rules rules_;
  std::map<std::array<double, 12>, Delay> known_;
};

}  // namespace gradwire
