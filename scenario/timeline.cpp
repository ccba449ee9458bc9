#include "scenario/timeline.h"

#include <fmt/core.h>

#include <map>

namespace gradwire {
namespace {

std::string name_of(const Step& step) {
  if (const auto* collective = std::get_if<Collective>(&step.work)) {
    const std::string call =
        fmt::format("{} {} {}", step.label, name_of(collective->call.op), to_string(collective->call.size));
    return collective->repeats > 1 ? fmt::format("{} x{}", call, collective->repeats) : call;
  }
  if (const auto* copy = std::get_if<HostCopy>(&step.work)) {
    return fmt::format("{} {} host {}", step.label, copy->to_host ? "to" : "from", to_string(copy->size));
  }
  return step.label;
}

}  // namespace

Timeline timeline_of(const Job& job, const JobResult& result, int block) {
  Timeline timeline{job.parts};
  std::map<int, int> kept;
  std::vector<std::vector<Step>> steps(job.programs.size());
  for (const StepSpan& span : result.timeline) {
    if (kept.try_emplace(span.rank / block, span.rank).first->second != span.rank) continue;
    const int program = job.ranks[span.rank].program;
    if (steps[program].empty()) steps[program] = job.programs[program].steps();
    const Step& step = steps[program][span.step];
    // A training step's first part is its kernels.
    const Step::Phase phase = step.part == 0 ? step.phase : Step::Phase::kOther;
    timeline.spans.push_back({span.rank, step.stream, step.part, phase, name_of(step), span.start, span.end});
  }
  return timeline;
}

}  // namespace gradwire
