#include "workloads/training/breakdown.h"

#include <algorithm>

#include "workloads/training/program.h"

namespace gradwire {

std::vector<TimeShare> breakdown(const TrainingRun& run, const Placement& placement, const JobResult& result) {
  std::vector<TimeShare> shares;
  for (size_t part = 0; part < kPartNames.size(); ++part) shares.push_back({kPartNames[part], result.parts[part]});
  shares.push_back({run.layout.pp > 1 ? "pipeline_bubble" : "waiting", result.waiting});

  Duration kernels;
  for (const Stage& stage : placement.stages) {
    kernels = std::max(kernels, stage.micro_batch_time() * (stage.pace * stage.batch.micro_batches));
  }
  // Where a transfer outlasts the kernels beside it, the critical path holds the transfer alone.
  Duration& compute = shares[static_cast<size_t>(Part::kCompute)].time;
  const std::array transfers{Part::kTensor, Part::kContext, Part::kExpert, Part::kData, Part::kOffload};
  Duration moving;
  for (const Part part : transfers) moving += shares[static_cast<size_t>(part)].time;
  if (kernels <= compute || moving == Duration()) return shares;
  const double covered = std::min(1.0, (kernels - compute) / moving);
  for (const Part part : transfers) {
    Duration& time = shares[static_cast<size_t>(part)].time;
    const Duration hidden = std::min(time, time * covered);
    compute += hidden;
    time -= hidden;
  }
  return shares;
}

}  // namespace gradwire
