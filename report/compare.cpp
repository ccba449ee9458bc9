#include "report/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/result.h"
#include "report/table.h"
#include "report/training.h"
#include "sim/units.h"

namespace gradwire {
namespace {

std::string seconds_text(const Json& value) { return to_string(seconds(value)); }
std::string speedup_text(const Json& value) { return fmt::format("{:.3f}x", value.get<double>()); }

std::string hardware_text(const Json& variants) {
  std::vector<Row> rows;
  for (const Json& variant : variants) {
    const Json& cluster = variant["scenario"]["cluster"];
    std::string text = cluster_text(cluster);
    if (cluster["aggregation"] == "sharp") text += ", SHARP";
    if (cluster["aggregation"] == "switchml") {
      text += fmt::format(", SwitchML ({}, {} slots)", cluster["switchml"]["switch"].get<std::string>(),
                          cluster["switchml"]["slots"].dump());
    }
    for (const Json& entry : variant["changes"]) {
      const std::string change = entry;
      if (!change.starts_with("cluster.transport=") && !change.starts_with("cluster.aggregation="))
        text += ", " + change;
    }
    rows.push_back({"  " + variant["name"].get<std::string>(), text});
  }
  return "What each variant has\n" + aligned(rows, "ll");
}

std::string premium_text(const Json& figures) {
  const double premium = figures["break_even_premium"];
  if (std::abs(premium) < 0.0005) return "nothing";
  std::string share = fmt::format("{:+.1f}%", 100 * premium);
  if (!figures.contains("break_even_usd_per_node_hour")) return share;
  return fmt::format("USD {:+.2f} ({})", figures["break_even_usd_per_node_hour"].get<double>(), share);
}

std::string without_empty_columns(std::vector<Row> rows, std::string alignment) {
  for (auto column = std::ssize(alignment) - 1; column > 0; --column) {
    if (std::any_of(rows.begin() + 1, rows.end(), [&](const Row& row) { return !row[column].empty(); })) continue;
    for (Row& row : rows) row.erase(row.begin() + column);
    alignment.erase(column, 1);
  }
  return aligned(rows, alignment);
}

std::string seeds_text(const Json& range) {
  return range[0] == range[1] ? "same" : seconds_text(range[0]) + " to " + seconds_text(range[1]);
}

std::string own_layout_text(const Json& layout, const Json& common) {
  return layout == common ? "the common one" : layout_text(layout);
}

std::string figures_text(const Json& comparison, bool own_layouts) {
  const Json& variants = comparison["variants"];
  const bool has_steps = comparison["workload"] == "training" || comparison["workload"] == "trace";
  const bool has_seeds = !own_layouts && comparison["seeds"] != 1;
  std::vector<Row> rows{{"", has_steps ? "step" : "time", fmt::format("over {} seeds", comparison["seeds"].dump()),
                         "speed-up", "on the fabric", "run", "cost", "pays up to", "layout"}};
  for (const Json& variant : variants) {
    const Json& figures = own_layouts ? variant["own_layout"] : variant;
    rows.push_back({"  " + variant["name"].get<std::string>() + (figures.value("fits", true) ? "" : " (does not fit)"),
                    seconds_text(figures["time_s"]), has_seeds ? seeds_text(variant["time_range_s"]) : "",
                    speedup_text(figures["speedup"]),
                    figures.contains("fabric_bytes") ? to_string(Bytes(checked_round(figures["fabric_bytes"]))) : "",
                    figures.contains("days") ? days_text(figures["days"]) : "",
                    figures.contains("cost_usd") ? dollars_text(figures["cost_usd"]) : "",
                    rows.size() == 1 ? "" : premium_text(figures),
                    own_layouts ? own_layout_text(figures["layout"], variants[0]["layout"]) : ""});
  }
  return without_empty_columns(std::move(rows), "lrrrrrrrl");
}

Row variant_header(const Json& variants, const std::string& first) {
  Row header{first};
  for (const Json& variant : variants) header.insert(header.end(), {variant["name"], ""});
  return header;
}

std::string sizes_text(const Json& variants) {
  std::vector<Row> rows{variant_header(variants, "  size")};
  for (size_t index = 0; index < variants[0]["points"].size(); ++index) {
    Row& row = rows.emplace_back(Row{"  " + to_string(Bytes(variants[0]["points"][index]["bytes"].get<int64_t>()))});
    for (const Json& variant : variants) {
      const Json& point = variant["points"][index];
      row.insert(row.end(),
                 {to_string(microseconds(point["time_us"])), fmt::format("{:.2f}x", point["speedup"].get<double>())});
    }
  }
  return aligned(rows, std::string(rows[0].size(), 'r')) +
         "  Times jump where NCCL changes algorithm; `gradwire collective --explain` shows its choices.\n";
}

std::string spread_text(const Json& scan, const Json& variants) {
  std::vector<Row> rows{variant_header(variants, "  spread")};
  for (const Json& point : scan["points"]) {
    Row& row = rows.emplace_back(Row{fmt::format("{:.2f}", point["flow_spread"].get<double>())});
    for (const auto& [name, time] : point["time_s"].items())
      row.insert(row.end(), {seconds_text(time), speedup_text(point["speedup"][name])});
  }
  std::string basis = scan["seeds"] == 1 ? "one seed" : "mean of " + scan["seeds"].dump() + " seeds";
  if (scan["unluckiest"] == true) basis = "all connections like the unluckiest";
  std::string text = fmt::format("\nIf TCP flows are unequal (flow_spread has no public source; {})\n{}", basis,
                                 aligned(rows, std::string(rows[0].size(), 'r')));
  for (const Json& flip : scan["flips"]) {
    text += fmt::format("  {} overtakes {} at a spread of about {:.2f}.\n", flip["faster_above"].get<std::string>(),
                        flip["faster_below"].get<std::string>(), flip["flow_spread"].get<double>());
  }
  return scan["flips"].empty() ? text + "  No variant overtakes another in this range.\n" : text;
}

}  // namespace

std::string comparison_text(const Json& comparison) {
  const Json& variants = comparison["variants"];
  const Json& workload = comparison["workload"];
  std::string text = hardware_text(variants);
  if (workload == "training") {
    text += fmt::format("\nOn the common layout: {}\n{}\nEach on its own best layout\n{}",
                        layout_text(variants[0]["layout"]), figures_text(comparison, false),
                        figures_text(comparison, true));
  } else if (workload == "collective") {
    const bool is_sweep = variants[0]["points"].size() > 1;
    text += fmt::format("\n{}\n{}\nAt the largest size, for a job that does nothing else\n{}",
                        variants[0]["scenario"]["collective"]["op"].get<std::string>(),
                        is_sweep ? sizes_text(variants)
                                 : "  " + to_string(Bytes(variants[0]["points"][0]["bytes"].get<int64_t>())) + "\n",
                        figures_text(comparison, false));
  } else {
    text += (workload == "jobs" ? "\nThe longest job, among the others\n" : "\n") + figures_text(comparison, false);
  }
  text += fmt::format("  \"Pays up to\" is the premium on a node-hour at which a variant costs as much as {}.\n",
                      comparison["baseline"].get<std::string>());
  return comparison.contains("flow_spread") ? text + spread_text(comparison["flow_spread"], variants) : text;
}

}  // namespace gradwire
