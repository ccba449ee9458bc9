#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/values.h"

namespace probe {

// In the order of Op, spelt as in a scenario.
const std::vector<std::string>& op_names();
inline const std::string& name(Op op) { return op_names()[static_cast<size_t>(op)]; }

// Those of a scenario, spelt as in nccl-tests.
const std::vector<Datatype>& datatypes();

// Both throw BadInput, naming `what` (a flag or a key) and the value.
Op parse_op(const std::string& text, const std::string& what);
Datatype parse_datatype(const std::string& text, const std::string& what);

// One call in nccl-tests' terms.
struct Extent {
  int64_t count = 0;  // what NCCL is given
  int64_t send_elements = 0;
  int64_t receive_elements = 0;
  int64_t bytes = 0;  // the `size` column: rounding may leave it below the request, or 0
};

Extent extent(Op op, const Datatype& datatype, int64_t requested_bytes, int ranks);

// Bus bandwidth over algorithm bandwidth.
double bus_factor(Op op, int ranks);

}  // namespace probe
