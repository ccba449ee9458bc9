#pragma once

#include <optional>
#include <vector>

#include "scenario/result.h"

namespace gradwire {

// What a tuner plugin should make NCCL do for the calls of one operation from `low` to `high` bytes.
struct TunerRow {
  Op op = Op::kAllReduce;
  int64_t low = 0;
  int64_t high = 0;
  nccl::Choice choice;
  std::optional<int> nodes;  // Of the communicator; empty for any, as are its ranks.
  std::optional<int> ranks;
};

// The first row that matches a call, and that NCCL can run, applies. A collective's simulated sizes get their fastest
// methods, so its points must have alternatives. NCCL's example plugin gives one channel to a call without a row, so
// the rest cover every other call, with NCCL's own choices as far as they can be known.
std::vector<TunerRow> tuner_table(const Result& result);

}  // namespace gradwire
