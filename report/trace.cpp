#include "report/trace.h"

#include <fmt/core.h>

#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

std::string traced_time_text(double time_s) {
  return time_s >= 1 ? fmt::format("{:.4g} s", time_s) : seconds_text(time_s);
}

std::string calls_text(const std::vector<TraceResult::Calls>& collectives) {
  std::vector<Row> rows{{"Calls of rank 0 in a step", "ranks", "calls", "bytes", "recorded", "simulated"}};
  for (const TraceResult::Calls& calls : collectives) {
    rows.push_back({fmt::format("  {}", name_of(calls.op)), std::to_string(calls.ranks),
                    fmt::format("{:.6g}", calls.calls), bytes_text(calls.bytes),
                    calls.recorded_s ? traced_time_text(*calls.recorded_s) : "-", traced_time_text(calls.time_s)});
  }
  return aligned(rows, "lrrrrr");
}

}  // namespace

std::string trace_text(const Result& result) {
  const TraceWorkload& workload = result.scenario.trace();
  const TraceResult& trace = result.trace();
  std::vector<Row> rows{{"Step", traced_time_text(trace.step_s), ""}};
  for (const auto& [name, time] : trace.breakdown) {
    if (time != 0)
      rows.push_back({"  " + spaced(name), traced_time_text(time), fmt::format("{:.1f}%", 100 * time / trace.step_s)});
  }
  if (trace.free_network_step_s)
    rows.push_back({"On an infinitely fast network", traced_time_text(*trace.free_network_step_s), ""});
  if (trace.recorded_step_s) rows.push_back({"As recorded", traced_time_text(*trace.recorded_step_s), ""});

  const size_t files = workload.traces->size();
  std::string text = fmt::format("# {} trace of {} step{} from {} file{}, on {} GPUs\n{}",
                                 workload.traces->front().format, workload.steps, workload.steps == 1 ? "" : "s", files,
                                 files == 1 ? "" : "s", workload.gpus, aligned(rows, "lrr"));
  if (trace.collectives.empty()) return text;
  return fmt::format("{}\n{}\nBusiest link: {}\n", text, calls_text(trace.collectives),
                     describe(trace.busiest_link, *result.cluster));
}

}  // namespace gradwire
