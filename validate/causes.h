#pragma once

#include "validate/evidence.h"

namespace gradwire {

// Simulates candidate faults and ranks those that explain the runs, the likeliest first.
// Returns {"causes": [...], "evidence": [...]}, and "next_test" if two causes are left.
Json rank_causes(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec, const Workers& workers);

// Whether NCCL, left to itself, would use GPUDirect on no NIC of such a node.
bool needs_gpu_direct_setting(const ClusterSpec& spec);

}  // namespace gradwire
