#include "workloads/period_skipping.h"

#include <algorithm>
#include <cmath>

#include "workloads/job_simulation.h"

namespace gradwire {
namespace {

// Fewer take under a tenth of a second, which is not worth any error.
constexpr double kFewestStepsToSkip = 3e5;
// As shares of the whole time.
constexpr double kMostErrorOfTime = 0.005;
constexpr double kMostErrorOfPart = 0.05;

// `twice` continued for `spans` more times as much as it adds to `once`.
JobResult extended(const JobResult& once, JobResult twice, double spans) {
  const auto gain = [](Duration from, Duration to) { return std::max(Duration(), to - from); };
  const Duration added = gain(once.time, twice.time) * spans;
  // The two critical paths may differ, so a part can shrink. Those that grow share what is added.
  Duration grown = gain(once.waiting, twice.waiting);
  for (size_t part = 0; part < twice.parts.size(); ++part) grown += gain(once.parts[part], twice.parts[part]);
  twice.time += added;
  twice.waiting = twice.time;
  for (size_t part = 0; part < twice.parts.size(); ++part) {
    if (grown > Duration()) twice.parts[part] += added * (gain(once.parts[part], twice.parts[part]) / grown);
    twice.waiting -= twice.parts[part];
  }
  for (size_t rank = 0; rank < twice.rank_finish.size(); ++rank)
    twice.rank_finish[rank] += gain(once.rank_finish[rank], twice.rank_finish[rank]) * spans;
  twice.skipped_periods = true;
  return twice;
}

}  // namespace

std::optional<JobResult> run_shortened(const Job& job, const Job& shorter, const FoldedJob& folded, Network& network,
                                       bool free_network) {
  const auto has_same_calls = [](const Program& one, const Program& other) {
    return std::ranges::equal(one.slots(), other.slots(), {}, &SlotUse::calls, &SlotUse::calls);
  };
  if (!std::ranges::equal(shorter.programs, job.programs, has_same_calls)) return std::nullopt;
  return simulate_folded(shorter, folded, network, {.free_network = free_network});
}

// With s = periods.settled, the job is run with s, 1.5 s and 2 s periods. For n periods, any figure T is then
//
//   T(n) = T(2s) + (T(2s) - T(s)) k,  where k = n / s - 2.
//
// The pace of either half alone would give 2 (T(1.5s) - T(s)) k or 2 (T(2s) - T(1.5s)) k for the second term. They
// differ by 2 |T(s) - 2 T(1.5s) + T(2s)| k, which is zero once the pace has settled, and serves as the error.
std::optional<JobResult> run_skipping_periods(const Job& job, const FoldedJob& folded, Network& network,
                                              bool free_network) {
  if (!job.periods || !network.options().shortcuts.skip_periods) return std::nullopt;
  const Periods& periods = *job.periods;
  if (periods.count < 8 * periods.settled || steps_in(job, folded) < kFewestStepsToSkip) return std::nullopt;
  std::vector<JobResult> runs;
  for (const int halves : {2, 3, 4}) {
    const Job shorter{periods.programs_with(periods.settled * halves / 2), job.ranks, job.groups, job.parts};
    std::optional<JobResult> run = run_shortened(job, shorter, folded, network, free_network);
    if (!run) return std::nullopt;
    runs.push_back(std::move(*run));
  }
  const double spans = 1.0 * periods.count / periods.settled - 2;
  JobResult result = extended(runs[0], runs[2], spans);
  const auto error_of = [&](const auto& figure) {
    return std::abs((figure(runs[0]) + figure(runs[2]) - 2 * figure(runs[1])) / result.time) * 2 * spans;
  };
  if (error_of([](const JobResult& run) { return run.time; }) > kMostErrorOfTime) return std::nullopt;
  for (size_t part = 0; part < job.parts.size(); ++part) {
    if (error_of([part](const JobResult& run) { return run.parts[part]; }) > kMostErrorOfPart) return std::nullopt;
  }
  return result;
}

}  // namespace gradwire
