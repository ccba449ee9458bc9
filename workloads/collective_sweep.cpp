#include "workloads/collective_sweep.h"

#include <algorithm>

namespace gradwire {
namespace {

// As nccl-tests' -n has it.
constexpr int kTimedCalls = 20;

Duration time_on_gpus(const CollectiveSweep& sweep, Bytes size, const Cost& cost, Network& network, Group& group) {
  // A lone rank copies its input to its output.
  if (sweep.gpus.size() == 1) return 2 * size / network.cluster().gpu(sweep.gpus.front()).memory_rate;
  const bool is_chain = sweep.op == Op::kBroadcast || sweep.op == Op::kReduce;
  return is_chain ? network.mean_of_queued(group, sweep.call(size), cost, kTimedCalls) : cost.time;
}

}  // namespace

SweepPoint run_point(const CollectiveSweep& sweep, Bytes size, Network& network, Group& group,
                     std::optional<nccl::Method> forced) {
  const Cost cost = network.cost(group, sweep.call(size), forced);
  Duration launch = network.constants().duration("nccl.launch");
  if (cost.choice.method.algorithm == nccl::Algorithm::kP2p) {
    const double peers = sweep.op == Op::kAllToAll ? static_cast<double>(sweep.gpus.size()) : 1;
    launch += 2 * peers * network.constants().duration("nccl.p2p.launch");
  } else {
    const char* each = network.options().nccl.since(22) ? "nccl.channel_launch" : "nccl.early_channel_launch";
    launch += network.constants().duration(each) * cost.choice.channels;
  }
  launch = launch * sweep.gpus_per_process;
  const Duration on_gpus = time_on_gpus(sweep, size, cost, network, group);
  return {cost, std::max(launch, on_gpus), launch > on_gpus};
}

Job job_of(const CollectiveSweep& sweep) {
  Job job{.programs = {Program({{Collective{0, sweep.call(sweep.sizes.back())}}})},
          .groups = {{}},
          .parts = {"collective"}};
  for (const GpuId gpu : sweep.gpus) {
    job.groups.front().push_back(static_cast<int>(job.ranks.size()));
    job.ranks.push_back({.gpu = gpu, .groups = {0}});
  }
  return job;
}

}  // namespace gradwire
