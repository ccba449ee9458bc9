#include "report/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "io/layout_keys.h"
#include "io/result_writer.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

constexpr size_t kFlagLineWidth = 100;

const char* name_of(Objective objective) { return objective == Objective::kDollars ? "dollars" : "days"; }

std::string shell_word(const std::string& value) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+.,:/^=").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(value, is_plain)) return value;
  std::string quoted = "'";
  for (const char c : value) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

Json launch_json(const LaunchSettings& launch) {
  Json json{{"program", launch.program}, {"version", launch.version}, {"command", launch.command},
            {"flags", launch.flags},     {"env", launch.env},         {"gaps", Json::array()}};
  if (launch.config) json["config"] = *launch.config;
  for (const LaunchGap& gap : launch.gaps)
    json["gaps"].push_back(
        {{"key", gap.key}, {"reason", gap.reason}, {"refused", gap.kind == LaunchGap::Kind::kRefused}});
  return json;
}

// As a shell takes it.
std::string launch_text(const LaunchSettings& launch) {
  std::string text = fmt::format("Its settings for {} {}, to which you add the rendezvous, data and learning rate:\n",
                                 launch.program, launch.version);
  for (const auto& [name, value] : launch.env) text += fmt::format("  export {}={}\n", name, shell_word(value));
  std::vector<std::string> lines{"  " + launch.command};
  for (const std::string& flag : launch.flags) {
    if (lines.back().size() + flag.size() > kFlagLineWidth) lines.emplace_back("   ");
    lines.back() += " " + flag;
  }
  text += fmt::format("{}\n", fmt::join(lines, " \\\n"));
  if (launch.config) text += "with this as ds_config.json:\n" + launch.config->dump(2) + "\n";
  if (!launch.gaps.empty()) text += "They fall short of what was simulated:\n";
  for (const LaunchGap& gap : launch.gaps) text += fmt::format("  {}: {}\n", gap.key, gap.reason);
  return text;
}

Json option_json(const Plan& plan, const PlanOption& option) {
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
  add_unit_figures(option.workload(), training, json);
  if (training.budget) json["budget"] = to_json(*training.budget);
  if (option.on_time) json["on_time"] = *option.on_time;
  if (const std::optional<double> price = plan.break_even_price(option)) json["break_even_usd_per_gpu_hour"] = *price;
  json["within_limits"] = option.is_within_limits;
  json["on_frontier"] = option.is_on_frontier;
  json["launch"] = option.launch ? launch_json(*option.launch) : Json();
  json["scenario"] = with_layout(*option.site.scenario, choice);
  json["warnings"] = to_json(option.result.warnings);
  return json;
}

bool has_misses(const Plan& plan) { return !std::ranges::all_of(plan.options, &PlanOption::is_within_limits); }

// A chance is never shown as certain.
std::string chance_text(double chance) {
  if (chance >= 0.995) return "over 99%";
  return chance < 0.005 ? "under 1%" : fmt::format("{:.0f}%", std::floor(100 * chance));
}

std::string options_text(const Plan& plan) {
  std::vector<Row> rows{
      {"", "cluster", "GPUs", "time", "cost", "budget", "", "on time", "batch", "step", "MFU", "memory", "layout"}};
  for (const PlanOption& option : plan.options) {
    const TrainingResult& training = option.training();
    const TrainingRun& run = option.workload().run;
    const std::optional<Budget>& budget = training.budget;
    rows.push_back(
        {option.is_within_limits ? std::to_string(rows.size()) : "x", option.site.cluster,
         std::to_string(option.site.gpus), training.totals.days ? days_text(option.days()) : "",
         training.totals.dollars ? dollars_text(option.dollars()) : "", budget ? days_text(budget->days) : "",
         budget && budget->dollars ? dollars_text(*budget->dollars) : "",
         option.on_time ? chance_text(*option.on_time) : "", std::to_string(run.global_batch),
         seconds_text(training.step_s), fmt::format("{:.1f}%", 100 * training.mfu),
         fmt::format("{:.0f} GiB", training.memory.total() / gibibytes(1).real()), layout_text(run.layout, run.dp())});
  }
  return fmt::format("Ranked by {}{}{}\n{}", name_of(plan.objective),
                     plan.most_days < kUnlimited ? ", those with a 90% chance of the deadline first" : "",
                     has_misses(plan) ? "; x misses the deadline or the budget" : "",
                     without_empty_columns(std::move(rows), "rlrrrrrrrrrrl"));
}

// Of each cluster's best option.
std::string prices_text(const Plan& plan) {
  std::vector<Row> rows;
  std::set<std::string> listed_clusters;
  for (const PlanOption& option : plan.options) {
    if (!listed_clusters.insert(option.site.cluster).second || !option.training().totals.days) continue;
    rows.push_back({"  " + option.site.cluster, option.training().prices ? price_text(option.result) : "no price"});
    if (const std::optional<double> price = plan.break_even_price(option); price && rows.size() > 1)
      rows.push_back({"", fmt::format("it would cost as much as the first option at USD {:.2f} a GPU-hour", *price)});
  }
  return rows.empty() ? "" : "\nPrices\n" + aligned(rows, "ll");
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
  const std::string text = fmt::format("\nThe first option's 80% interval is {:+.0f}% to {:+.0f}%.\n",
                                       100 * (range.low / step - 1), 100 * (range.high / step - 1));
  return text + (best.launch ? launch_text(*best.launch) : "This framework has no settings: the script is your own.\n");
}

}  // namespace

Json to_json(const Plan& plan) {
  Json json{{"objective", name_of(plan.objective)},
            {"best", plan.best() != nullptr ? option_json(plan, *plan.best()) : Json()},
            {"options", Json::array()},
            {"dropped", Json::array()},
            {"search", to_json(plan.search)},
            {"warnings", to_json(plan.warnings)}};
  for (const PlanOption& option : plan.options) json["options"].push_back(option_json(plan, option));
  for (const auto& [site, reason] : plan.dropped)
    json["dropped"].push_back({{"cluster", site.cluster}, {"gpus", site.gpus}, {"reason", reason}});
  return json;
}

std::string to_text(const Plan& plan) {
  std::string text = plan.options.empty() ? "" : options_text(plan) + prices_text(plan) + frontier_text(plan.options);
  if (plan.best() != nullptr) text += best_text(*plan.best());
  if (!text.empty()) text += '\n';
  for (const auto& [site, reason] : plan.dropped)
    text += fmt::format("Dropped {} with {} GPUs: {}\n", site.cluster, site.gpus, reason);
  return text + search_text(plan.search) + ".\n";
}

Answer answer_of(const Plan& plan) {
  if (plan.options.empty()) return {"No layout fits in memory on any of these clusters.", "Try more GPUs"};
  const PlanOption& first = plan.options.front();
  const TrainingWorkload& workload = first.workload();
  const std::string site = fmt::format("{} GPUs of {}", first.site.gpus, first.site.cluster);
  const char* quality = plan.objective == Objective::kDollars ? "cheapest" : "fastest";
  const std::string setting = layout_text(workload.run.layout, workload.run.dp()) +
                              (first.training().prices ? "; " + price_text(first.result) : "");
  std::string totals = time_and_cost(first.training().step_s, first.training().totals) + ".";
  if (first.training().budget) totals += " Budget for " + budget_text(*first.training().budget) + ".";
  if (first.on_time) totals += fmt::format(" The chance of meeting the deadline is {}.", chance_text(*first.on_time));
  std::string task = "train " + workload.model_name.value_or("this model");
  if (workload.terms.tokens)
    task += fmt::format(" on {} {}", count_text(*workload.terms.tokens), workload.counts_tokens ? "tokens" : "samples");
  if (plan.most_days < kUnlimited) task += " within " + days_text(plan.most_days);
  if (plan.most_dollars < kUnlimited) task += " for at most " + dollars_text(plan.most_dollars);
  if (plan.best() == nullptr)
    return {fmt::format("No option can {}; the {}, on {}, {}", task, quality, site, totals), setting};
  return {fmt::format("The {} way found to {} is {}: it {}", quality, task, site, totals), setting};
}

}  // namespace gradwire
