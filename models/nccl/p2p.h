#pragma once

#include "models/nccl/channel_builder.h"

namespace gradwire::nccl {

// NCCL's order of an all-to-all: ranks form groups, and in each round send to another group and place in it.
class PeerSchedule {
 public:
  explicit PeerSchedule(const Communicator& comm);

  int group_size() const { return group_size_; }
  // Round 0 is a rank's own share.
  int target(int rank, int round) const;

 private:
  int group_size_;
  std::vector<int> group_shifts_;
};

// An all-to-all too large to wire pair by pair. Its flows are equal and start together, so it ends when its fullest
// link has carried its load, or when its thread blocks have got through their peers.
struct AllToAllLoads {
  Uses loads;             // By link of the cluster: bytes for each byte that a pair exchanges.
  Duration latency;       // Of the farthest pair.
  Duration per_slice;     // The fixed cost of a message, to its thread block.
  Rate pair_rate;         // What the slowest pair's thread blocks or sockets allow.
  Rate lone_rate;         // The same for a first or last slice, which has its block to itself.
  MessageCosts messages;  // Of the network, if any pair crosses it.
  Duration credit_latency;
  double batches = 1;  // Pairs that one lane of a rank serves, one after another.
  double efficiency = 1;
};

AllToAllLoads all_to_all_loads(const Hardware& hardware, const Communicator& comm, Choice choice);

}  // namespace gradwire::nccl
