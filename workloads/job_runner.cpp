#include "workloads/job_runner.h"

#include "workloads/job_simulation.h"
#include "workloads/period_skipping.h"

namespace gradwire {
namespace {

void add_share_of(const JobResult& interlude, double share, JobResult& result) {
  result.interlude = interlude.time;
  result.time += interlude.time * share;
  result.waiting = result.time;
  for (size_t part = 0; part < result.parts.size(); ++part) {
    result.parts[part] += interlude.parts[part] * share;
    result.waiting -= result.parts[part];
  }
  for (Duration& finish : result.rank_finish) finish += interlude.time * share;
  for (size_t link = 0; link < result.link_bytes.size(); ++link)
    result.link_bytes[link] += interlude.link_bytes[link] * share;
}

}  // namespace

JobResult run_job(const Job& job, Network& network, const RunOptions& options) {
  FoldedJob folded = fold_job(job, network, options.free_network);
  const auto run_whole = [&] { return simulate_folded(job, folded, network, options); };
  std::optional<JobResult> skipping = run_skipping_periods(job, folded, network, options.free_network);
  // A timeline needs every step, but asking for one must not change the answer.
  if (skipping && options.record_timeline) skipping->timeline = run_whole().timeline;
  JobResult result = skipping ? std::move(*skipping) : run_whole();
  result.link_bytes = std::move(folded.link_bytes);
  result.lockstep = folded.lockstep;
  result.simulated_ranks = static_cast<int>(folded.actors.size());
  if (job.interlude && !options.free_network)
    add_share_of(run_job(*job.interlude->job, network), 1.0 / job.interlude->every, result);
  return result;
}

}  // namespace gradwire
