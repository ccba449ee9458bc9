#include "report/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/table.h"
#include "report/training.h"
#include "sim/units.h"

namespace gradwire {
namespace {

constexpr size_t kFlagLineWidth = 100;

std::string figure_text(const Json& option, const char* key, std::string (*text)(double)) {
  return option.contains(key) ? text(option[key]) : "-";
}

std::string options_text(const Json& plan) {
  std::vector<Row> rows{{"", "cluster", "GPUs", "time", "cost", "batch", "step", "MFU", "memory", "layout"}};
  bool has_misses = false;
  for (const Json& option : plan["options"]) {
    has_misses = has_misses || option["within_limits"] == false;
    rows.push_back({option["within_limits"] == true ? std::to_string(rows.size()) : "x", option["cluster"],
                    option["gpus"].dump(), figure_text(option, "days", days_text),
                    figure_text(option, "cost_usd", dollars_text), option["layout"]["global_batch"].dump(),
                    to_string(seconds(option["step_s"])), fmt::format("{:.1f}%", 100 * option["mfu"].get<double>()),
                    fmt::format("{:.0f} GiB", option["peak_memory_bytes"].get<double>() / gibibytes(1).real()),
                    layout_text(option["layout"])});
  }
  return fmt::format("Ranked by {}{}\n{}", plan["objective"].get<std::string>(),
                     has_misses ? "; x misses the deadline or the budget" : "", aligned(rows, "rlrrrrrrrl"));
}

std::string frontier_text(const Json& options) {
  std::vector<Json> frontier;
  std::ranges::copy_if(options, std::back_inserter(frontier),
                       [](const Json& option) { return option["on_frontier"] == true; });
  if (frontier.size() < 2) return "";
  std::ranges::sort(frontier, {}, [](const Json& option) { return option["cost_usd"].get<double>(); });
  const Json& cheapest = frontier.front();
  std::vector<Row> rows;
  for (const Json& option : frontier) {
    Row& row = rows.emplace_back(Row{"  " + option["cluster"].get<std::string>(), option["gpus"].dump() + " GPUs",
                                     days_text(option["days"]), dollars_text(option["cost_usd"])});
    if (&option == &cheapest) continue;
    row.push_back(
        fmt::format("{:.1f}x as fast for {:.1f}% more", cheapest["days"].get<double>() / option["days"].get<double>(),
                    100 * (option["cost_usd"].get<double>() / std::max(0.01, cheapest["cost_usd"].get<double>()) - 1)));
  }
  return "\nCost against time: nothing else is both faster and cheaper than these\n" + aligned(rows, "lrrrl");
}

std::string best_text(const Json& best) {
  const double step = best["step_s"];
  const Json& range = best["step_range_s"];
  std::string text = fmt::format("\nThe first option's 80% interval is {:+.0f}% to {:+.0f}%.\n",
                                 100 * (range[0].get<double>() / step - 1), 100 * (range[1].get<double>() / step - 1));
  if (best["launch"].is_null()) return text;
  std::vector<std::string> lines;
  for (const Json& entry : best["launch"]["flags"]) {
    const std::string flag = entry;
    if (lines.empty() || lines.back().size() + flag.size() > kFlagLineWidth) lines.emplace_back(" ");
    lines.back() += " " + flag;
  }
  return fmt::format("{}Its {} settings:\n{}\n", text, best["launch"]["program"].get<std::string>(),
                     fmt::join(lines, " \\\n"));
}

}  // namespace

std::string plan_text(const Json& plan) {
  std::string text = plan["options"].empty() ? "" : options_text(plan) + frontier_text(plan["options"]);
  if (!plan["best"].is_null()) text += best_text(plan["best"]);
  if (!text.empty()) text += '\n';
  for (const Json& site : plan["dropped"]) {
    text += fmt::format("Dropped {} with {} GPUs: {}\n", site["cluster"].get<std::string>(), site["gpus"].dump(),
                        site["reason"].get<std::string>());
  }
  const Json& search = plan["search"];
  return text + fmt::format("{} layouts, {} with memory to spare, {} simulated; {}.\n", search["candidates"].dump(),
                            search["fitting"].dump(), search["simulated"].dump(),
                            search["is_exhaustive"] == true ? "bounds rule out the rest"
                                                            : "--simulations tries more of the less promising");
}

}  // namespace gradwire
