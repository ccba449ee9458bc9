#pragma once

#include "scenario/context.h"
#include "workloads/collective_sweep.h"

namespace gradwire {

CollectiveSweep sweep_of(const CollectiveWorkload& collective, const Context& context);

CollectiveResult simulate_workload(const CollectiveWorkload& collective, const Context& context);

}  // namespace gradwire
