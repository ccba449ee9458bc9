#include "workloads/training/breakdown.h"

#include <algorithm>

#include "workloads/training/program.h"

namespace gradwire {

std::vector<TimeShare> breakdown(const TrainingRun& run, const Placement& placement, const Job& job,
                                 const Cluster& cluster, const JobResult& result) {
  // The busiest GPU's kernels if nothing ran beside them: were it healthy, and as it is.
  Duration healthy;
  Duration actual;
  for (const Rank& rank : job.ranks) {
    const Stage& stage = placement.stages[rank.program];
    const Duration kernels = stage.micro_batch_time() * stage.batch.micro_batches;
    healthy = std::max(healthy, kernels * stage.pace);
    actual = std::max(actual, kernels * (rank.pace / cluster.gpu_speed(rank.gpu)));
  }
  const Duration on_path = result.parts[static_cast<size_t>(Part::kCompute)];
  actual = std::min(actual, on_path);
  healthy = std::min(healthy, actual);

  std::vector<TimeShare> shares{
      {"compute", healthy}, {"stragglers", actual - healthy}, {"overlap_slowdown", on_path - actual}};
  for (size_t part = 1; part < kPartNames.size(); ++part) shares.push_back({kPartNames.at(part), result.parts[part]});
  shares.push_back({run.layout.pp > 1 ? "pipeline_bubble" : "waiting", result.waiting});
  return shares;
}

}  // namespace gradwire
