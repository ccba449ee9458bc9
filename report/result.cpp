#include "report/result.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "report/collective.h"
#include "report/table.h"
#include "report/trace.h"
#include "report/training.h"
#include "sim/units.h"

namespace gradwire {
namespace {

std::string group_text(const Json& group) {
  const Json& node = group["node"];
  return fmt::format("{} x ({} {}, {} x {})", group["nodes"].dump(), node["gpus"].dump(),
                     node["gpu"]["name"].get<std::string>(), node["nics"].dump(), node["nic_rate"].get<std::string>());
}

std::string jobs_text(const Json& jobs) {
  std::vector<Row> rows{{"job", "nodes", "alone", "with the others", "slowdown"}};
  for (const Json& job : jobs) {
    rows.push_back({job["name"], std::to_string(job["nodes"].size()), to_string(seconds(job["alone_s"])),
                    to_string(seconds(job["shared_s"])), fmt::format("{:.2f}x", job["slowdown"].get<double>())});
  }
  return aligned(rows, "lrrrr");
}

std::string packet_text(const Json& calls) {
  std::vector<Row> rows{{"#", "collective", "size (B)", "ranks", "packets", "resent", "timeouts", "drops", "lost",
                         "pauses", "marks", "longest queue", "at"}};
  for (const Json& call : calls) {
    Row& row = rows.emplace_back(Row{
        "#",
        fmt::format("{} {} {}{}", call["op"].get<std::string>(), call["algorithm"].get<std::string>(),
                    call["protocol"].get<std::string>(), call["repeats"] == 1 ? "" : " x" + call["repeats"].dump())});
    for (const char* key :
         {"bytes", "ranks", "packets", "retransmissions", "timeouts", "drops", "losses", "pauses", "marks"})
      row.push_back(call[key].dump());
    row.push_back(to_string(Bytes(call["max_queue_bytes"].get<int64_t>())));
    row.push_back(call["deepest_queue"]);
  }
  return calls.empty() ? "" : "#\n" + aligned(rows, "llrrrrrrrrrrl");
}

}  // namespace

std::string cluster_text(const Json& cluster) {
  std::string groups;
  for (const Json& group : cluster.contains("groups") ? cluster["groups"] : Json::array({cluster})) {
    groups += (groups.empty() ? "" : " + ") + group_text(group);
  }
  return fmt::format("{}, {}, {} fabric", groups, cluster["transport"].get<std::string>(),
                     cluster["fabric"]["kind"].get<std::string>());
}

std::string result_text(const Json& result) {
  const std::string packets = result.contains("packet") ? packet_text(result["packet"]["calls"]) : "";
  if (result.contains("training")) return training_text(result) + packets;
  const Json& fabric = result["fabric"];
  const std::string header = fmt::format(
      "# {} ({} switch{}, {} cables, {} optics)\n", cluster_text(result["scenario"]["cluster"]),
      fabric["switches"].dump(), fabric["switches"] == 1 ? "" : "es", fabric["cables"].dump(), fabric["optics"].dump());
  if (result.contains("trace")) return header + trace_text(result["trace"]) + packets;
  return header + (result.contains("jobs") ? jobs_text(result["jobs"]) : collective_text(result["collective"])) +
         packets;
}

Json without_extras(const Json& result, const Outputs& kept) {
  Json rest = Json::object();
  for (const auto& [key, value] : result.items()) {
    if ((key == "links" && !kept.links) || (key == "timeline" && !kept.timeline)) continue;
    rest[key] = key == "training" || key == "trace" ? without_extras(value, kept) : value;
  }
  return rest;
}

std::string records_csv(const Json& records) {
  std::vector<Row> rows(1);
  for (const Json& record : records) {
    Row row;
    for (const auto& [key, value] : record.items()) {
      if (rows.size() == 1) rows.front().push_back(key);
      row.push_back(value.is_string() ? value.get<std::string>() : value.dump());
    }
    rows.push_back(std::move(row));
  }
  return csv(rows);
}

}  // namespace gradwire
