#include "models/collective.h"

#include <array>

namespace gradwire {

std::string_view name_of(Op op) {
  constexpr std::array kNames{"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                              "reduce",     "alltoall",   "sendrecv",       "send"};
  return kNames.at(static_cast<size_t>(op));
}

double bus_factor(Op op, int ranks) {
  const double others = (ranks - 1.0) / ranks;
  if (op == Op::kAllReduce) return 2 * others;
  return op == Op::kAllGather || op == Op::kReduceScatter || op == Op::kAllToAll ? others : 1;
}

}  // namespace gradwire
