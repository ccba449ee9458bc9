#pragma once

#include "scenario/context.h"

namespace gradwire {

TraceResult simulate_workload(const TraceWorkload& trace, const Context& context);

}  // namespace gradwire
