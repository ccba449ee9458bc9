#include "workloads/job_runner.h"

#include <utility>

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

JobResult run_folded(const Job& job, const FoldedJob& folded, Network& network, const RunOptions& options) {
  const auto run_whole = [&] { return simulate_folded(job, folded, network, options); };
  std::optional<JobResult> skipping = run_skipping_periods(job, folded, network, options.free_network);
  // A timeline needs every step, but asking for one must not change the answer.
  if (skipping && options.record_timeline) skipping->timeline = run_whole().timeline;
  return skipping ? std::move(*skipping) : run_whole();
}

// Lockstep errs only where transfers share links, and then on the slow side. The truth therefore lies between its time
// and the time in which no call meets another. That takes a second run, unless a bound on it is close enough.
bool is_lockstep_close(const Job& job, const FoldedJob& folded, Network& network, const JobResult& result) {
  constexpr double kMostError = 0.02;
  if (result.time <= result.least_time * (1 + kMostError)) return true;
  FoldedJob apart = folded;
  size_t uses = 0;
  for (FoldedJob::GroupClass& group : apart.groups) {
    for (CallActivity& activity : group.activities) uses += std::exchange(activity.uses, {}).size();
  }
  return uses == 0 || result.time <= run_folded(job, apart, network, {}).time * (1 + kMostError);
}

std::pair<JobResult, FoldedJob> fold_and_run(const Job& job, Network& network, const RunOptions& options) {
  JobResult result;
  FoldedJob folded = fold_job(job, network, options.free_network, [&](const FoldedJob& teams) {
    result = run_folded(job, teams, network, options);
    return is_lockstep_close(job, teams, network, result);
  });
  if (!folded.lockstep) result = run_folded(job, folded, network, options);
  result.link_bytes = std::move(folded.link_bytes);
  result.lockstep = folded.lockstep;
  result.simulated_ranks = static_cast<int>(folded.actors.size());
  return {std::move(result), std::move(folded)};
}

}  // namespace

std::optional<Duration> time_from_periods(const Job& once, const Job& twice, double periods, Network& network) {
  const auto [longer, folded] = fold_and_run(twice, network, {});
  const std::optional<JobResult> shorter = run_shortened(twice, once, folded, network, false);
  if (!shorter) return std::nullopt;
  return longer.time + (longer.time - shorter->time) * (periods - 2);
}

JobResult run_job(const Job& job, Network& network, const RunOptions& options) {
  JobResult result = fold_and_run(job, network, options).first;
  if (job.interlude && !options.free_network)
    add_share_of(run_job(*job.interlude->job, network), 1.0 / job.interlude->every, result);
  return result;
}

}  // namespace gradwire
