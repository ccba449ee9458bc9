#include "report/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/table.h"
#include "sim/units.h"

namespace gradwire {
namespace {

std::string time_at(const Json& object, const char* key) {
  if (!object.contains(key)) return "-";
  const double value = object[key];
  return value >= 1 ? fmt::format("{:.4g} s", value) : to_string(seconds(value));
}

std::string calls_text(const Json& collectives) {
  std::vector<Row> rows{{"Calls of rank 0 in a step", "ranks", "calls", "bytes", "recorded", "simulated"}};
  for (const Json& entry : collectives) {
    rows.push_back({"  " + entry["op"].get<std::string>(), entry["ranks"].dump(),
                    fmt::format("{:.6g}", entry["calls"].get<double>()),
                    to_string(Bytes(1) * entry["bytes"].get<double>()), time_at(entry, "recorded_s"),
                    time_at(entry, "time_s")});
  }
  return aligned(rows, "lrrrrr");
}

}  // namespace

std::string trace_text(const Json& trace) {
  const double step = trace["step_s"];
  std::vector<Row> rows{{"Step", time_at(trace, "step_s"), ""}};
  for (const auto& part : trace["breakdown_s"].items()) {
    if (part.value() == 0) continue;
    std::string name = part.key();
    std::ranges::replace(name, '_', ' ');
    rows.push_back({"  " + name, time_at(trace["breakdown_s"], part.key().c_str()),
                    fmt::format("{:.1f}%", 100 * part.value().get<double>() / step)});
  }
  if (trace.contains("free_network_step_s"))
    rows.push_back({"On an infinitely fast network", time_at(trace, "free_network_step_s"), ""});
  if (trace.contains("recorded_step_s")) rows.push_back({"As recorded", time_at(trace, "recorded_step_s"), ""});

  std::string text =
      fmt::format("# {} trace of {} step{} from {} file{}, on {} GPUs\n{}", trace["format"].get<std::string>(),
                  trace["steps"].dump(), trace["steps"] == 1 ? "" : "s", trace["traces"].dump(),
                  trace["traces"] == 1 ? "" : "s", trace["gpus"].dump(), aligned(rows, "lrr"));
  if (trace["collectives"].empty()) return text;
  return fmt::format("{}\n{}\nBusiest link: {}\n", text, calls_text(trace["collectives"]),
                     trace["bottleneck"].get<std::string>());
}

}  // namespace gradwire
