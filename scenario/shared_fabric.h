#pragma once

#include "scenario/context.h"

namespace gradwire {

// Each job alone, and then among the others.
std::vector<TenantResult> simulate_workload(const std::vector<Tenant>& tenants, const Context& whole_cluster);

}  // namespace gradwire
