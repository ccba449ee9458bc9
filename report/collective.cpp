#include "report/collective.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "report/table.h"
#include "scenario/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::string decimals(const Json& number) { return fmt::format("{:.2f}", number.get<double>()); }
std::string method_of(const Json& entry) {
  return fmt::format("{} {}", entry["algorithm"].get<std::string>(), entry["protocol"].get<std::string>());
}

const Json& fastest_of(const Json& alternatives) {
  return *std::min_element(alternatives.begin(), alternatives.end(),
                           [](const Json& a, const Json& b) { return a["time_us"] < b["time_us"]; });
}

std::string explanation(const Json& points) {
  std::vector<Row> rows{{"size (B)", "method", "channels", "NCCL's estimate (us)", "simulated (us)", ""}};
  for (const Json& point : points) {
    const Json& alternatives = point["alternatives"];
    for (const Json& entry : alternatives) {
      const bool is_chosen = &entry == &alternatives.front();
      const bool is_fastest = &entry == &fastest_of(alternatives);
      rows.push_back({is_chosen ? point["bytes"].dump() : "", method_of(entry), entry["channels"].dump(),
                      entry["algorithm"] == "P2P" ? "-" : decimals(entry["tuner_estimate_us"]),
                      decimals(entry["time_us"]),
                      is_chosen ? (is_fastest ? "chosen, fastest" : "chosen") : (is_fastest ? "fastest" : "")});
    }
  }
  return "\nNCCL takes the method with its own lowest estimate, which is not always the fastest.\n" +
         aligned(rows, "rlrrrl");
}

std::string plugin_name(const std::string& algorithm) {
  const std::map<std::string, std::string> split{
      {"CollNetDirect", "collnet_direct"}, {"CollNetChain", "collnet_chain"}, {"NVLSTree", "nvls_tree"}};
  return split.contains(algorithm) ? split.at(algorithm) : simplified(algorithm);
}

}  // namespace

std::string collective_text(const Json& collective) {
  const std::string op = collective["op"];
  const bool reduces = op.find("reduce") != std::string::npos;
  std::vector<Row> rows{
      {"#", "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "algorithm", "channels", "bottleneck"},
      {"#", "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)"}};
  double busbw = 0;
  const Json& points = collective["points"];
  for (const Json& point : points) {
    rows.push_back({"", point["bytes"].dump(), point["count"].dump(), collective["datatype"], reduces ? "sum" : "none",
                    op == "broadcast" || op == "reduce" ? "0" : "-1", decimals(point["time_us"]),
                    decimals(point["algbw_GBps"]), decimals(point["busbw_GBps"]), method_of(point),
                    point["channels"].dump(), point["bottleneck"]});
    busbw += point["busbw_GBps"].get<double>() / static_cast<double>(points.size());
  }
  return fmt::format("# Simulated {} on {} ranks\n{}# Avg bus bandwidth    : {:.4g}\n{}", op,
                     collective["ranks"].dump(), aligned(rows, "lrrrrrrrrlrl"), busbw,
                     points.front().contains("alternatives") ? explanation(points) : "");
}

// The plugin gives a size without a row one channel, so the rows cover every size and name their channels.
std::string tuner_csv(const Json& collective) {
  std::map<int64_t, Row> best;
  for (const Json& point : collective["points"]) {
    const Json& entry = fastest_of(point["alternatives"]);
    if (entry["algorithm"] == "P2P" || collective["ranks"] == 1) {
      throw InputError(
          "--tuner-csv: NCCL has no choice to make for alltoall, sendrecv or a single rank; use another operation");
    }
    if (entry["algorithm"] == "SwitchML")
      throw InputError(
          "--tuner-csv: SwitchML takes every all-reduce, which leaves no choice; set cluster.aggregation=none");
    best[point["bytes"]] = {plugin_name(entry["algorithm"]), simplified(entry["protocol"].get<std::string>()),
                            entry["channels"].dump()};
  }
  std::vector<Row> rows;
  int64_t low = 0;
  for (auto entry = best.begin(); entry != best.end(); ++entry) {
    const auto next = std::next(entry);
    if (next != best.end() && next->second == entry->second) continue;
    const int64_t high = next == best.end() ? std::numeric_limits<int64_t>::max() - 1 : next->first - 1;
    rows.push_back({simplified(collective["op"].get<std::string>()), std::to_string(low), std::to_string(high),
                    entry->second[0], entry->second[1], entry->second[2], collective["nodes"].dump(),
                    collective["ranks"].dump()});
    low = high + 1;
  }
  return "# collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks\n" + csv(rows);
}

}  // namespace gradwire
