#include "io/racks.h"

#include <fmt/core.h>

#include <algorithm>

namespace gradwire {

void align_to_racks(Fields& training, Scenario& scenario) {
  ClusterSpec& spec = scenario.cluster.spec;
  if (spec.nvlink_domain == 0 || spec.groups.size() > 1 || !std::ranges::is_sorted(scenario.nodes)) return;
  const int node_gpus = spec.groups.front().node.gpus;
  const int available = scenario.cluster.node_count();
  const int rack = spec.nvlink_domain / node_gpus;
  const int64_t used = training.has("gpus") ? ceil_div(training.integer("gpus", {1, 1 << 24}), node_gpus) : available;
  const int block = divisors_of(used, rack).back();
  // Nobody leaves most of every rack idle.
  if (used <= rack || block == rack || 2 * block <= rack || used > available) return;

  if ((used / block - 1) * rack + block <= available) {
    std::ranges::stable_partition(scenario.nodes, [&](int node) { return node % rack < block; });
  } else if (available % rack != 0 && available % block == 0) {
    // The cluster is no whole number of racks, so it stands for the job's part of a larger one.
    spec.nvlink_domain = block * node_gpus;
  } else {
    return;
  }
  scenario.cluster.warnings.push_back(
      {Warning::Code::kAssumed,
       fmt::format("the job takes {} of the {} GPUs in each of {} NVLink racks, as operators place it; "
                   "list nodes in \"placement\" to choose otherwise",
                   block * node_gpus, rack * node_gpus, used / block)});
}

}  // namespace gradwire
