#include "host/collective.h"

namespace probe {

const std::vector<std::string>& op_names() {
  static const std::vector<std::string> names = {"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                                                 "reduce",     "alltoall",   "sendrecv"};
  return names;
}

Extent extent(Op op, int64_t requested_bytes, int ranks) {
  constexpr int64_t kElement = sizeof(float);
  constexpr int64_t kAlignment = 16 / kElement;  // nccl-tests rounds a rank's share down to 16 bytes
  const int64_t whole = requested_bytes / kElement;
  const int64_t share = whole / ranks / kAlignment * kAlignment;
  const int64_t shares = share * ranks;
  switch (op) {
    case Op::kAllGather: return {share, share, shares, shares * kElement};
    case Op::kReduceScatter: return {share, shares, share, shares * kElement};
    case Op::kAllToAll: return {share, shares, shares, shares * kElement};
    default: return {whole, whole, whole, whole * kElement};
  }
}

double bus_factor(Op op, int ranks) {
  const double remote_share = (ranks - 1.0) / ranks;
  switch (op) {
    case Op::kAllReduce: return 2 * remote_share;
    case Op::kAllGather:
    case Op::kReduceScatter:
    case Op::kAllToAll: return remote_share;
    default: return 1;
  }
}

}  // namespace probe
