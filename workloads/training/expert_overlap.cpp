#include "workloads/training/expert_overlap.h"

#include "sim/error.h"

namespace gradwire {

std::optional<std::string_view> expert_overlap_obstacle(const TrainingRun& run) {
  const Layout& layout = run.layout;
  if (layout.ep == 1) return "ep is 1";
  if (layout.schedule != Schedule::kOneForwardOneBackward) return "it needs the 1f1b schedule";
  if (layout.pp > 1 && layout.vpp == 1) return "a pipeline must be interleaved for it (vpp above 1)";
  if (layout.recompute == Recompute::kFull || run.recomputes(&RecomputedModules::moe))
    return "it excludes recomputing the experts";
  if (run.global_batch * layout.tp * layout.pp * layout.cp <= run.gpus * layout.micro_batch)
    return "a step has one micro-batch, so there is no other to hide them behind";
  return {};
}

bool overlaps_experts(const TrainingRun& run) {
  if (run.layout.schedule == Schedule::kDualPipe || run.layout.schedule == Schedule::kDualPipeV)
    return run.layout.ep > 1;
  return run.software.overlap_experts && !expert_overlap_obstacle(run);
}

double dispatcher_sms(const TrainingRun& run, const Constants& constants) {
  precondition(run.dispatcher != Dispatcher::kAllToAll, "the dispatcher has kernels of its own");
  return constants.number(run.dispatcher == Dispatcher::kDeepEp ? "experts.deepep.sms" : "experts.hybridep.sms");
}

}  // namespace gradwire
