#include "workloads/training/groups.h"

#include "sim/error.h"

namespace gradwire {

GroupShape shape_of(ProcessGroup group, const TrainingRun& run) {
  const Layout& layout = run.layout;
  // The data-parallel ranks fall into runs of `ranks` that hold one copy between them.
  const auto replicas_of = [&](int ranks) { return GroupShape{layout.tp * ranks, run.data_ranks() / ranks}; };
  switch (group) {
    case ProcessGroup::kTensor: return {1, layout.tp};
    case ProcessGroup::kContext: return {layout.tp, layout.cp};
    case ProcessGroup::kExpert: return {layout.tp, layout.ep};
    case ProcessGroup::kShards: return {layout.tp, run.shards()};
    case ProcessGroup::kReplicas: return replicas_of(run.shards());
    case ProcessGroup::kExpertShards: return {layout.tp * layout.ep, run.expert_shards()};
    case ProcessGroup::kExpertReplicas: return replicas_of(layout.ep * run.expert_shards());
  }
  fail_precondition("every process group has a shape");
}

}  // namespace gradwire
