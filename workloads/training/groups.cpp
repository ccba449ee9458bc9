#include "workloads/training/groups.h"

#include <numeric>

#include "sim/error.h"

namespace gradwire {

GroupShape shape_of(ProcessGroup group, const TrainingRun& run) {
  const Layout& layout = run.layout;
  const int etp = layout.expert_tp();
  const int stage_at_site = run.ranks_per_stage() / run.independent_sites();
  // A stage falls into runs of `ranks` that hold one copy between them.
  const auto replicas_of = [&](int ranks) { return GroupShape{ranks, stage_at_site / ranks}; };
  switch (group) {
    case ProcessGroup::kTensor: return {1, layout.tp};
    case ProcessGroup::kContext: return {layout.tp, layout.cp};
    case ProcessGroup::kExpert: return {etp, layout.ep};
    case ProcessGroup::kExpertTensor: return {1, etp};
    case ProcessGroup::kExpertRail: {
      const int gpus = etp * layout.ep;
      const int together =
          gpus <= run.nvlink_domain_gpus ? gpus : std::lcm(etp, std::gcd(gpus, run.nvlink_domain_gpus));
      return {together, gpus / together};
    }
    case ProcessGroup::kShards: return {layout.tp, run.shards()};
    case ProcessGroup::kReplicas: return replicas_of(layout.tp * run.shards());
    case ProcessGroup::kExpertShards: return {etp * layout.ep, run.expert_shards()};
    case ProcessGroup::kExpertReplicas: return replicas_of(etp * layout.ep * run.expert_shards());
    case ProcessGroup::kSites: return {stage_at_site, run.independent_sites()};
  }
  fail_precondition("every process group has a shape");
}

}  // namespace gradwire
