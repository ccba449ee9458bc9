#include "report/training.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "report/result.h"
#include "report/table.h"
#include "sim/units.h"

namespace gradwire {
namespace {

constexpr double kBreakdownBarWidth = 40;

std::string time_text(const Json& time_s) { return to_string(seconds(time_s.get<double>())); }
std::string gibibytes_text(const Json& bytes) {
  return fmt::format("{:.1f}", bytes.get<double>() / gibibytes(1).real());
}

std::string spaced(std::string name) {
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string memory_text(const Json& training) {
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : training["memory_bytes"].items())
    parts.push_back(name + " " + gibibytes_text(bytes));
  return fmt::format("{} of {} GiB{} ({})", gibibytes_text(training["peak_memory_bytes"]),
                     gibibytes_text(training["gpu_memory_bytes"]), training["fits"] == true ? "" : ": DOES NOT FIT",
                     fmt::join(parts, ", "));
}

void add_run_rows(const Json& training, const Json& given, std::vector<Row>& rows) {
  if (!training.contains("days")) {
    rows.push_back({"Time, cost", "give --tokens (training.tokens) for days and dollars"});
    return;
  }
  const double step = training["step_s"];
  const auto ranged = [&](double value, std::string (*text)(double)) {
    const Json& range = training["step_range_s"];
    return fmt::format("{} ({} to {})", text(value), text(value * range[0].get<double>() / step),
                       text(value * range[1].get<double>() / step));
  };
  rows.push_back({"Time", fmt::format("{} for {} {}", ranged(training["days"], days_text), count_text(given["tokens"]),
                                      given.contains("seq_len") ? "tokens" : "samples")});
  if (!training.contains("cost_usd")) {
    rows.push_back({"Cost", "this cluster has no price; give --price (cluster.price_per_node_hour)"});
    return;
  }
  const Json& pricing = training["pricing"];
  const std::string basis = pricing["basis"];
  rows.push_back(
      {"Cost", fmt::format("{}, {} at USD {:.2f} a node-hour", ranged(training["cost_usd"], dollars_text), basis,
                           pricing["usd_per_hour"][basis].get<double>() / pricing["nodes"].get<double>())});
  for (const auto& [name, cost] : pricing["cost_usd"].items()) {
    if (name != basis) rows.push_back({"", fmt::format("{} {}", dollars_text(cost), name)});
  }
}

void add_extra_rows(const Json& training, std::vector<Row>& rows) {
  if (training.contains("failures")) {
    const Json& failures = training["failures"];
    const auto length = [&](const char* key) { return days_text(failures[key].get<double>() / 86400); };
    rows.push_back(
        {"Failures", fmt::format("one in {}; with a checkpoint every {}, goodput is {:.1f}%", length("mtbf_s"),
                                 length("checkpoint_interval_s"), 100 * failures["goodput"].get<double>())});
  }
  if (training.contains("even_split")) {
    const Json& even = training["even_split"];
    rows.push_back({"Mixed GPUs", fmt::format("{:.2f}x as fast as an even split{}", even["gain"].get<double>(),
                                              even["fits"] == true ? "" : ", which would not fit")});
  }
  if (training.contains("communication")) {
    const Json& saved = training["communication"];
    std::string text = fmt::format("an infinitely fast one would save {:.1f}%",
                                   100 * saved["step_s"].get<double>() / training["step_s"].get<double>());
    if (saved.contains("days")) text += ": " + days_text(saved["days"]);
    if (saved.contains("cost_usd")) text += " and " + dollars_text(saved["cost_usd"]);
    rows.push_back({"Network", text});
  }
  const std::string limit = training["bottleneck"];
  const std::string link = training["busiest_link"];
  rows.push_back({"Limited by",
                  limit.ends_with(link) || link == "none" ? spaced(limit) : limit + "; the busiest link is " + link});
}

std::string breakdown_text(const Json& training) {
  std::vector<Row> rows;
  for (const auto& [name, time] : training["breakdown_s"].items()) {
    const double share = time.get<double>() / training["step_s"].get<double>();
    if (share < 0.0005) continue;
    rows.push_back({"  " + spaced(name), time_text(time), fmt::format("{:.1f}%", 100 * share),
                    std::string(std::lround(share * kBreakdownBarWidth), '#')});
  }
  return "Where a step goes (transfers count only where nothing hides them)\n" + aligned(rows, "lrrl");
}

}  // namespace

std::string count_text(double count) {
  constexpr std::array kSuffixes{"", "K", "M", "B", "T"};
  size_t power = 0;
  for (; count >= 999.5 && power + 1 < kSuffixes.size(); ++power) count /= 1000;
  return fmt::format("{:.3g}{}", count, kSuffixes.at(power));
}

std::string dollars_text(double dollars) {
  return dollars < 100 ? fmt::format("USD {:.2f}", dollars) : "USD " + count_text(dollars);
}

std::string days_text(double days) {
  if (days >= 1) return fmt::format("{:.1f} days", days);
  return days * 24 >= 1 ? fmt::format("{:.1f} hours", days * 24) : fmt::format("{:.1f} min", days * 24 * 60);
}

std::string layout_text(const Json& layout) {
  std::vector<std::string> parts;
  for (const char* key : {"tp", "cp", "pp", "vpp", "ep"}) {
    if (layout[key] != 1) parts.push_back(fmt::format("{} {}", key, layout[key].dump()));
  }
  parts.push_back("dp " + layout["dp"].dump());
  parts.push_back("micro-batch " + layout["micro_batch"].dump());
  if (layout["sharding"] != "none") parts.push_back(layout["sharding"]);
  if (layout.contains("shard_group")) parts.back() += " over " + layout["shard_group"].dump();
  if (layout["recompute"] != "none") parts.push_back(layout["recompute"].get<std::string>() + " recompute");
  if (layout.value("schedule", "1f1b") != "1f1b") parts.push_back(layout["schedule"]);
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string training_text(const Json& result) {
  const Json& training = result["training"];
  const Json& given = result["scenario"]["training"];
  Json layout = given;
  layout["dp"] = training["layout"]["dp"];
  const bool has_tokens = given.contains("seq_len");
  const std::string batch =
      given["global_batch"].dump() + (has_tokens ? " x " + given["seq_len"].dump() + " tokens" : " samples");
  std::vector<Row> rows{
      {"Model", fmt::format("{}, {} parameters, {} a step, {}, {}", training["model"].get<std::string>(),
                            count_text(training["parameters"]), batch, given["precision"].get<std::string>(),
                            given["framework"].get<std::string>())},
      {"Cluster", fmt::format("{} GPUs of {}", given["gpus"].dump(), cluster_text(result["scenario"]["cluster"]))},
      {"Layout", layout_text(layout) + (given["sequence_parallel"] == true ? ", sequence parallel" : "")},
      {"Memory", memory_text(training)},
      {},
      {"Step", fmt::format("{} (80% interval: {} to {})", time_text(training["step_s"]),
                           time_text(training["step_range_s"][0]), time_text(training["step_range_s"][1]))},
      {"Throughput", fmt::format("{} {}/s, {:.0f} TFLOP/s a GPU, MFU {:.1f}%", count_text(training["tokens_per_s"]),
                                 has_tokens ? "tokens" : "samples", training["tflops_per_gpu"].get<double>(),
                                 100 * training["mfu"].get<double>())}};
  add_run_rows(training, given, rows);
  add_extra_rows(training, rows);
  return aligned(rows, "ll") + '\n' + breakdown_text(training);
}

}  // namespace gradwire
