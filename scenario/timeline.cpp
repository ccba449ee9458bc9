#include "scenario/timeline.h"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>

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

Json naming(const char* what, int rank, int stream, const std::string& name) {
  return {{"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", stream}, {"args", {{"name", name}}}};
}

}  // namespace

Json timeline_trace(const Job& job, const JobResult& result, int block) {
  Json events = Json::array();
  std::set<int> ranks;
  std::set<std::pair<int, int>> streams;
  std::map<int, int> shown;
  for (const StepSpan& span : result.timeline) {
    if (shown.try_emplace(span.rank / block, span.rank).first->second != span.rank) continue;
    const Step& step = job.programs[job.ranks[span.rank].program].steps[span.step];
    // Perfetto keeps the number 0 for the idle thread.
    const int process = span.rank + 1;
    const int thread = process * 100 + step.stream;
    if (ranks.insert(span.rank).second)
      events.push_back(naming("process_name", process, thread, fmt::format("rank {}", span.rank)));
    if (streams.emplace(span.rank, step.stream).second) {
      events.push_back(naming("thread_name", process, thread, step.stream == 0 ? "main" : job.parts[step.part]));
    }
    // Whole nanoseconds, so that rounding cannot make neighbours overlap.
    const int64_t start = span.start.count() / 1000;
    const int64_t end = span.end.count() / 1000;
    events.push_back({{"ph", "X"},
                      {"name", name_of(step)},
                      {"cat", job.parts[step.part]},
                      {"pid", process},
                      {"tid", thread},
                      {"ts", start / 1e3},
                      {"dur", (end - start) / 1e3}});
  }
  return {{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}};
}

}  // namespace gradwire
