#include "report/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/layout_keys.h"
#include "io/result_writer.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

constexpr size_t kFlagLineWidth = 100;

const char* name_of(Objective objective) { return objective == Objective::kDollars ? "dollars" : "days"; }

Json option_json(const PlanOption& option) {
  const TrainingResult& training = option.training();
  const LayoutChoice choice = option.workload().layout_choice();
  Json json{{"cluster", option.site.cluster},
            {"gpus", option.site.gpus},
            {"layout", to_json(choice)},
            {"step_s", training.step_s},
            {"step_range_s", to_json(training.step_range_s)},
            {"tokens_per_s", training.tokens_per_s},
            {"mfu", training.mfu},
            {"peak_memory_bytes", checked_round(training.memory.total())}};
  json["layout"]["dp"] = option.workload().run.dp();
  add_totals(training.totals, json);
  json["within_limits"] = option.is_within_limits;
  json["on_frontier"] = option.is_on_frontier;
  json["launch"] = option.launch ? Json{{"program", option.launch->program}, {"flags", option.launch->flags}} : Json();
  json["scenario"] = with_layout(*option.site.scenario, choice);
  json["warnings"] = to_json(option.result.warnings);
  return json;
}

bool has_misses(const Plan& plan) { return !std::ranges::all_of(plan.options, &PlanOption::is_within_limits); }

std::string options_text(const Plan& plan) {
  std::vector<Row> rows{{"", "cluster", "GPUs", "time", "cost", "batch", "step", "MFU", "memory", "layout"}};
  for (const PlanOption& option : plan.options) {
    const TrainingResult& training = option.training();
    const TrainingRun& run = option.workload().run;
    rows.push_back({option.is_within_limits ? std::to_string(rows.size()) : "x", option.site.cluster,
                    std::to_string(option.site.gpus), training.totals.days ? days_text(option.days()) : "-",
                    training.totals.dollars ? dollars_text(option.dollars()) : "-", std::to_string(run.global_batch),
                    seconds_text(training.step_s), fmt::format("{:.1f}%", 100 * training.mfu),
                    fmt::format("{:.0f} GiB", training.memory.total() / gibibytes(1).real()),
                    layout_text(run.layout, run.dp())});
  }
  return fmt::format("Ranked by {}{}\n{}", name_of(plan.objective),
                     has_misses(plan) ? "; x misses the deadline or the budget" : "", aligned(rows, "rlrrrrrrrl"));
}

std::string frontier_text(const std::vector<PlanOption>& options) {
  std::vector<const PlanOption*> frontier;
  for (const PlanOption& option : options) {
    if (option.is_on_frontier) frontier.push_back(&option);
  }
  if (frontier.size() < 2) return "";
  std::ranges::sort(frontier, {}, &PlanOption::dollars);
  const PlanOption* cheapest = frontier.front();
  std::vector<Row> rows;
  for (const PlanOption* option : frontier) {
    Row& row = rows.emplace_back(Row{"  " + option->site.cluster, fmt::format("{} GPUs", option->site.gpus),
                                     days_text(option->days()), dollars_text(option->dollars())});
    if (option == cheapest) continue;
    row.push_back(fmt::format("{:.1f}x as fast for {:.1f}% more", cheapest->days() / option->days(),
                              100 * (option->dollars() / std::max(0.01, cheapest->dollars()) - 1)));
  }
  return "\nCost against time: nothing else is both faster and cheaper than these\n" + aligned(rows, "lrrrl");
}

std::string best_text(const PlanOption& best) {
  const double step = best.training().step_s;
  const Range& range = best.training().step_range_s;
  std::string text = fmt::format("\nThe first option's 80% interval is {:+.0f}% to {:+.0f}%.\n",
                                 100 * (range.low / step - 1), 100 * (range.high / step - 1));
  if (!best.launch) return text;
  std::vector<std::string> lines;
  for (const std::string& flag : best.launch->flags) {
    if (lines.empty() || lines.back().size() + flag.size() > kFlagLineWidth) lines.emplace_back(" ");
    lines.back() += " " + flag;
  }
  return fmt::format("{}Its {} settings:\n{}\n", text, best.launch->program, fmt::join(lines, " \\\n"));
}

}  // namespace

Json to_json(const Plan& plan) {
  Json json{{"objective", name_of(plan.objective)},
            {"best", plan.best() != nullptr ? option_json(*plan.best()) : Json()},
            {"options", Json::array()},
            {"dropped", Json::array()},
            {"search",
             {{"candidates", plan.search.candidates},
              {"fitting", plan.search.fitting},
              {"simulated", plan.search.simulated},
              {"is_exhaustive", plan.search.is_exhaustive}}},
            {"warnings", to_json(plan.warnings)}};
  for (const PlanOption& option : plan.options) json["options"].push_back(option_json(option));
  for (const auto& [site, reason] : plan.dropped)
    json["dropped"].push_back({{"cluster", site.cluster}, {"gpus", site.gpus}, {"reason", reason}});
  return json;
}

std::string to_text(const Plan& plan) {
  std::string text = plan.options.empty() ? "" : options_text(plan) + frontier_text(plan.options);
  if (plan.best() != nullptr) text += best_text(*plan.best());
  if (!text.empty()) text += '\n';
  for (const auto& [site, reason] : plan.dropped)
    text += fmt::format("Dropped {} with {} GPUs: {}\n", site.cluster, site.gpus, reason);
  const SearchCounts& search = plan.search;
  return text + fmt::format("{} layouts, {} with memory to spare, {} simulated; {}.\n", search.candidates,
                            search.fitting, search.simulated,
                            search.is_exhaustive ? "bounds rule out the rest"
                                                 : "--simulations tries more of the less promising");
}

Answer answer_of(const Plan& plan) {
  if (plan.options.empty()) return {"No layout fits in memory on any of these clusters.", "Try more GPUs"};
  const PlanOption& first = plan.options.front();
  const TrainingWorkload& workload = first.workload();
  const std::string site = fmt::format("{} GPUs of {}", first.site.gpus, first.site.cluster);
  const char* quality = plan.objective == Objective::kDollars ? "cheapest" : "fastest";
  const std::string setting =
      (workload.model_name ? *workload.model_name + "; " : "") + layout_text(workload.run.layout, workload.run.dp());
  const std::string totals = time_and_cost(first.training().step_s, first.training().totals);
  if (plan.best() == nullptr)
    return {fmt::format("No option meets the limits; the {}, on {}, {}.", quality, site, totals), setting};
  return {fmt::format("The {} option found{} is {}: it {}.", quality, has_misses(plan) ? " within the limits" : "",
                      site, totals),
          setting};
}

}  // namespace gradwire
