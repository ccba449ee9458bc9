#pragma once

#include <string>

#include "scenario/result.h"
#include "studies/tuner_table.h"

namespace gradwire {

// nccl-tests' table, with the algorithm and the bottleneck; then the alternatives, if the points have them.
std::string collective_text(const CollectiveResult& collective, const Cluster& cluster);

// As a file for NCCL's example tuner plugin.
std::string tuner_csv(const std::vector<TunerRow>& table);

}  // namespace gradwire
