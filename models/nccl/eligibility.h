#pragma once

#include <vector>

#include "models/collective.h"
#include "models/nccl/choice.h"
#include "models/nccl/communicator.h"

namespace gradwire::nccl {

struct Eligible {
  std::vector<Method> methods;
  bool ignores_algo_variable = false;  // NCCL_ALGO allows nothing that serves this call, so it falls back to Ring.
};

// What the hardware, the release and NCCL_ALGO and NCCL_PROTO allow for a call that the tuner handles.
Eligible eligible_methods(const Cluster& cluster, const Settings& settings, const Communicator& comm, Call call);

}  // namespace gradwire::nccl
