#pragma once

#include <string_view>

#include "sim/units.h"

namespace gradwire {

enum class Op {
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kBroadcast,
  kReduce,
  kAllToAll,
  kSendRecv,  // Every rank sends to the next and receives from the one before.
  kSend,      // The first rank of a pair sends to the second.
};

// One call. As in nccl-tests, `size` is the whole buffer: an all-gather's output, a reduce-scatter's input, and all
// that one rank holds in an all-to-all.
struct Call {
  Op op = Op::kAllReduce;
  Bytes size;
  int value_bytes = 4;  // Only SwitchML minds.
  // A benchmark has its GPUs and hosts to itself, and sends the type that it names where a job could cast it.
  bool is_benchmark = false;

  auto operator<=>(const Call&) const = default;
};

std::string_view name_of(Op op);

// Bus bandwidth over algorithm bandwidth, by nccl-tests' convention.
double bus_factor(Op op, int ranks);

}  // namespace gradwire
