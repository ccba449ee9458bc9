#include "workloads/collective_sweep.h"

#include <algorithm>

namespace gradwire {

SweepPoint run_point(const CollectiveSweep& sweep, Bytes size, Network& network, Group& group,
                     std::optional<nccl::Method> forced) {
  const Cost cost = network.cost(group, {sweep.op, size}, forced);
  Duration launch = network.constants().duration("nccl.launch");
  if (cost.choice.method.algorithm == nccl::Algorithm::kP2p) {
    const double peers = sweep.op == Op::kAllToAll ? static_cast<double>(sweep.gpus.size()) : 1;
    launch += 2 * peers * network.constants().duration("nccl.p2p.launch");
  }
  launch = launch * sweep.gpus_per_process;
  // A lone rank copies its input to its output.
  const Duration on_gpus =
      sweep.gpus.size() > 1 ? cost.time : 2 * size / network.cluster().gpu(sweep.gpus.front()).memory_rate;
  return {cost, std::max(launch, on_gpus), launch > on_gpus};
}

Job job_of(const CollectiveSweep& sweep) {
  Job job{.programs = {{{{Collective{0, {sweep.op, sweep.sizes.back()}}}}}}, .groups = {{}}, .parts = {"collective"}};
  for (const GpuId gpu : sweep.gpus) {
    job.groups.front().push_back(static_cast<int>(job.ranks.size()));
    job.ranks.push_back({.gpu = gpu, .groups = {0}});
  }
  return job;
}

}  // namespace gradwire
