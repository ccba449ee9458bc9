#include "workloads/neighbours.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "workloads/job_runner.h"

namespace gradwire {
namespace {

constexpr double kMostRepeatedSteps = 2e5;

// Each pass waits for all streams of the one before.
Program repeated(const Program& program, int passes) {
  const std::vector<Step> steps = program.steps();
  std::map<int, int> last_on_stream;
  for (int step = 0; step < std::ssize(steps); ++step) last_on_stream[steps[step].stream] = step;
  Program result;
  const int length = static_cast<int>(steps.size());
  for (int pass = 0; pass < passes; ++pass) {
    for (Step step : steps) {
      const bool starts_pass = pass > 0 && step.after.empty();
      for (int& earlier : step.after) earlier += pass * length;
      for (const auto& [stream, last] : last_on_stream) {
        if (starts_pass) step.after.push_back(last + (pass - 1) * length);
      }
      result.set_label(step.label, step.phase);
      result.add(step.work, step.stream, /*part=*/0, step.after);
    }
  }
  return result;
}

void append(Job& all, const Job& job, int passes) {
  const int programs = static_cast<int>(all.programs.size());
  const int ranks = static_cast<int>(all.ranks.size());
  const int groups = static_cast<int>(all.groups.size());
  for (const Program& program : job.programs) all.programs.push_back(repeated(program, passes));
  for (Rank rank : job.ranks) {
    rank.program += programs;
    for (int& group : rank.groups) group += group < 0 ? 0 : groups;
    all.ranks.push_back(std::move(rank));
  }
  for (std::vector<int> group : job.groups) {
    for (int& rank : group) rank += ranks;
    all.groups.push_back(std::move(group));
  }
}

}  // namespace

Duration time_among_neighbours(const std::vector<Job>& jobs, const std::vector<Duration>& alone, size_t subject,
                               Network& network) {
  // The neighbours must outlast the subject, whose time is not known yet.
  for (Duration horizon = 2 * alone[subject];; horizon += horizon) {
    Job all{.parts = {"all"}};
    append(all, jobs[subject], 1);
    bool is_cut_short = false;
    for (size_t other = 0; other < jobs.size(); ++other) {
      if (other == subject || alone[other] == Duration()) continue;
      const double most = std::max(1.0, kMostRepeatedSteps / static_cast<double>(jobs[other].programs.front().size()));
      const double passes = std::ceil(horizon / alone[other]);
      is_cut_short |= passes > most;
      append(all, jobs[other], static_cast<int>(std::min(passes, most)));
    }
    const std::vector<Duration> finish = run_job(all, network).rank_finish;
    const Duration time = *std::max_element(finish.begin(), finish.begin() + std::ssize(jobs[subject].ranks));
    if (is_cut_short)
      network.warn({Warning::Code::kIncomplete, fmt::format("jobs[{}] is so much longer than a neighbour that the "
                                                            "neighbour may stop early; its slowdown may be too low",
                                                            subject)});
    if (time <= horizon || is_cut_short) return time;
  }
}

}  // namespace gradwire
