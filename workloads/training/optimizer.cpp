#include "workloads/training/optimizer.h"

#include "workloads/training/layers/operators.h"

namespace gradwire {
namespace {

MemoryTraffic optimizer_traffic_per_parameter(const TrainingRun& run) {
  const Tensor gradient{1, run.gradient_bytes()};
  const Tensor weight{1, run.element_bytes()};
  const Tensor master_weight{1, sizeof(float)};
  const Tensor moments{1.0 * run.optimizer_moments(), sizeof(float)};
  // An optimizer that is not fused goes over its state about three times.
  const int sweeps = run.software.fused_optimizer || run.offload.updates_on_host() ? 1 : 3;
  const MemoryTraffic clip = reads(gradient) + rewrites(gradient);
  const MemoryTraffic update = reads(gradient) + (rewrites(master_weight) + rewrites(moments)) * sweeps;
  const MemoryTraffic cast = reads(master_weight) + writes(weight);
  return clip + update + cast;
}

}  // namespace

Duration optimizer_step_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels) {
  const double bytes = stage.own_parameters(run) * optimizer_traffic_per_parameter(run).bytes;
  if (run.offload.updates_on_host()) {
    return seconds(bytes / kernels.constants().rate("software.host_update_rate").count());
  }
  const double cleared_gradients = run.shards_gradients() ? 0 : stage.parameters.total() * run.gradient_bytes();
  return kernels.memory_bound(bytes + cleared_gradients);
}

}  // namespace gradwire
