#include "workloads/training/caveats.h"

namespace gradwire {

Warnings caveats(const TrainingRun& run, const Placement& /*placement*/, const Cluster& /*cluster*/) {
  Warnings warnings = idle_stack_keys(run);
  if (run.layout.cp == 1 && run.cp_method != ContextMethod::kRing)
    warnings.push_back({Warning::Code::kNoEffect, "training.cp_method changes nothing while cp is 1"});
  return warnings;
}

}  // namespace gradwire
