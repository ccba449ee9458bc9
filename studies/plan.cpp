#include "studies/plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "sim/memo.h"
#include "studies/size_search.h"

namespace gradwire {
namespace {

// What `train` says of the layout. A budget needs further runs that a search leaves out.
Result as_if_given(Result searched, const PlanSite& site, Memo& memo) {
  const TrainingWorkload& before = searched.scenario.training();
  Scenario scenario = read_scenario(with_layout(*site.scenario, before.layout_choice()));
  if (before.terms.tokens) return simulate(scenario, {.memo = &memo});
  searched.scenario = std::move(scenario);
  return searched;
}

void add_options(const PlanRequest& request, const PlanSite& site, const Workers& workers, Plan& plan) {
  Memo memo;
  const LayoutSearch search = search_layouts(read_scenario_to_lay_out(*site.scenario),
                                             {request.top, request.simulations}, workers.sharing(memo));
  plan.search.add(search.counts);
  std::vector<Result> results(search.fastest.size());
  const auto complete = [&](size_t i) {
    const Result& searched = search.fastest[i];
    results[i] = searched.training().memory.fits() ? as_if_given(searched, site, memo) : searched;
  };
  parallel_for(results.size(), complete, {workers.threads});
  for (Result& result : results) {
    if (const Memory& memory = result.training().memory; !memory.fits()) {
      plan.dropped.push_back(
          {site, "no layout fits; the smallest needs " + to_string(Bytes(checked_round(memory.total()))) + " a GPU"});
      continue;
    }
    PlanOption& option = plan.options.emplace_back();
    option.site = site;
    option.result = std::move(result);
    option.launch = launch_settings(option.result);
    if (option.launch) append(option.result.warnings, caveats_of(*option.launch));
    if (const auto& budget = option.training().budget; request.most_days < kUnlimited)
      option.on_time = budget ? budget->chance_within(request.most_days) : 0;
    option.is_within_limits = option.days() <= request.most_days && option.dollars() <= request.most_dollars;
  }
}

void add_sought_sizes(const PlanRequest& request, const PlanSite& site, const Workers& workers, Plan& plan) {
  const auto overrun_at = [&](int64_t gpus) -> std::optional<double> {
    const size_t first = plan.options.size();
    const PlanSite sized = site.at_size(gpus);
    try {
      add_options(request, sized, workers, plan);
    } catch (const InputError& error) {
      // Only the first size tells a wrong scenario from a size that has no layout.
      if (gpus == site.gpus) throw;
      plan.dropped.push_back({sized, error.what()});
    }
    if (plan.options.size() == first || !plan.options[first].training().budget) return {};
    return plan.options[first].training().budget->days_range.high / request.most_days;
  };
  seek_smallest_size(site.gpus, site.gpus_per_node, overrun_at);
}

void settle_objective(const PlanRequest& request, Plan& plan) {
  const auto is_priced = [](const PlanOption& option) { return option.training().totals.dollars.has_value(); };
  const bool has_prices = std::ranges::any_of(plan.options, is_priced);
  const bool has_budget = request.most_dollars < kUnlimited;
  if ((request.objective == Objective::kDollars || has_budget) && !has_prices && !plan.options.empty())
    throw InputError("cluster.price_per_node_hour", "missing; a budget or a ranking by dollars needs it (--price)");
  if (has_prices && !std::ranges::all_of(plan.options, is_priced))
    plan.warnings.push_back(
        {Warning::Code::kIncomplete, "clusters without a price come last by dollars, and meet no budget"});
  // With only a budget, the question is how soon it can be done.
  const bool is_race = has_budget && request.most_days == kUnlimited;
  plan.objective = request.objective.value_or(has_prices && !is_race ? Objective::kDollars : Objective::kDays);
}

void rank_options(Plan& plan) {
  std::ranges::stable_sort(plan.options, {}, [](const PlanOption& option) {
    return std::pair(-option.training().tokens_per_s, option.dollars());
  });
  double cheapest = kUnlimited;
  for (PlanOption& option : plan.options) {
    option.is_on_frontier = option.dollars() < cheapest;
    cheapest = std::min(cheapest, option.dollars());
  }
  std::ranges::stable_sort(plan.options, {}, [&](const PlanOption& option) {
    return std::tuple(!option.is_within_limits, option.is_within_limits && !option.is_likely_on_time(),
                      plan.objective == Objective::kDollars ? option.dollars() : 0);
  });
}

}  // namespace

std::optional<double> Plan::break_even_price(const PlanOption& option) const {
  const std::optional<double> gpu_hours = unit_figures(option.workload(), option.training()).gpu_hours;
  if (!gpu_hours || !options.front().training().totals.dollars) return {};
  return options.front().dollars() / *gpu_hours;
}

Plan plan(const PlanRequest& request, const Workers& workers) {
  Plan found{.most_days = request.most_days, .most_dollars = request.most_dollars};
  const size_t sites = request.sites.size();
  std::vector<InputError::Parts> errors;
  for (size_t index = 0; index < sites; ++index) {
    const auto report = [&](size_t done, size_t total) {
      if (workers.on_progress) workers.on_progress(sites == 1 ? done : index, sites == 1 ? total : sites);
    };
    try {
      const PlanSite& site = request.sites[index];
      (site.seeks_size ? add_sought_sizes : add_options)(request, site, {workers.threads, report}, found);
    } catch (const InputError& error) {
      errors.push_back(error.parts());
      found.dropped.push_back({request.sites[index], error.what()});
    }
  }
  if (errors.size() == sites) throw InputError(errors.front());
  settle_objective(request, found);
  rank_options(found);
  append(found.warnings, caveats_of(found.search));
  if (const PlanOption* best = found.best()) {
    append(found.warnings, best->result.warnings);
    if (!best->is_likely_on_time())
      found.warnings.push_back(
          {Warning::Code::kIncomplete,
           "no option has a 90% chance of meeting the deadline, once failures and our error are allowed for"});
  } else if (found.options.empty()) {
    found.warnings.push_back({Warning::Code::kDoesNotFit, "no layout fits in memory; try more GPUs"});
  } else {
    found.warnings.push_back({Warning::Code::kIncomplete, "no option meets the deadline and the budget"});
  }
  return found;
}

}  // namespace gradwire
