#include "workloads/job_runner.h"

#include "workloads/job_simulation.h"
#include "workloads/period_skipping.h"

namespace gradwire {

JobResult run_job(const Job& job, Network& network, const RunOptions& options) {
  FoldedJob folded = fold_job(job, network, options.free_network);
  const auto run_whole = [&] { return simulate_folded(job, folded, network, options); };
  std::optional<JobResult> skipping = run_skipping_periods(job, folded, network, options.free_network);
  // A timeline needs every step, but asking for one must not change the answer.
  if (skipping && options.record_timeline) skipping->timeline = run_whole().timeline;
  JobResult result = skipping ? std::move(*skipping) : run_whole();
  result.link_bytes = std::move(folded.link_bytes);
  result.simulated_ranks = static_cast<int>(folded.actors.size());
  return result;
}

}  // namespace gradwire
