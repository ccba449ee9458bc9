#pragma once

#include "validate/cases.h"

namespace gradwire {

// What `gradwire diagnose` prints. The request is that of read_evidence, and `tolerance`: by how many percent large
// sizes may be slower than expected.
Json diagnose(const Json& request, const Workers& workers = {});

// Rounds of probe runs on pairs of the request's `hosts`, from which diagnose can name a bad one. With `each_gpu`,
// every pair runs once for each of the `cluster`'s GPUs, which finds a bad NIC or cable.
Json plan_pairs(const Json& request);

}  // namespace gradwire
