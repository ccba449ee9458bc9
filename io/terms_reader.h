#pragma once

#include "io/fields.h"
#include "scenario/costs.h"
#include "workloads/training/run.h"

namespace gradwire {

// Reads `tokens`, `failures`, `reserved`, `owned` and `pricing`. `nodes` has the group of each node that the run holds.
RunTerms read_terms(Fields& training, const TrainingRun& run, const std::vector<const NodeGroup*>& nodes);

}  // namespace gradwire
