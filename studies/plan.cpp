#include "studies/plan.h"

#include <algorithm>

#include "io/scenario_reader.h"

namespace gradwire {
namespace {

constexpr size_t kSimulationsForOneSite = 96;

void add_counts(const SearchCounts& counts, SearchCounts& total) {
  total.candidates += counts.candidates;
  total.fitting += counts.fitting;
  total.simulated += counts.simulated;
  total.is_exhaustive = total.is_exhaustive && counts.is_exhaustive;
}

void add_options(const PlanRequest& request, const PlanSite& site, const Workers& workers, Plan& plan) {
  const size_t usual = request.sites.size() == 1 ? kSimulationsForOneSite : usual_simulations(site.gpus);
  LayoutSearch search = search_layouts(read_scenario_to_lay_out(*site.scenario), request.top,
                                       request.simulations.value_or(std::max(request.top, usual)), workers);
  add_counts(search.counts, plan.search);
  for (Result& result : search.fastest) {
    if (const Memory& memory = result.training().memory; !memory.fits()) {
      plan.dropped.push_back(
          {site, "no layout fits; the smallest needs " + to_string(Bytes(checked_round(memory.total()))) + " a GPU"});
      continue;
    }
    PlanOption& option = plan.options.emplace_back();
    option.site = site;
    option.launch = launch_settings(result);
    option.result = std::move(result);
    option.is_within_limits = option.days() <= request.most_days && option.dollars() <= request.most_dollars;
  }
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
    return std::pair(!option.is_within_limits, plan.objective == Objective::kDollars ? option.dollars() : 0);
  });
}

}  // namespace

Plan plan(const PlanRequest& request, const Workers& workers) {
  Plan found;
  const size_t sites = request.sites.size();
  std::vector<InputError::Parts> errors;
  for (size_t index = 0; index < sites; ++index) {
    const auto report = [&](size_t done, size_t total) {
      if (workers.on_progress) workers.on_progress(sites == 1 ? done : index, sites == 1 ? total : sites);
    };
    try {
      add_options(request, request.sites[index], {workers.threads, report}, found);
    } catch (const InputError& error) {
      errors.push_back(error.parts());
      found.dropped.push_back({request.sites[index], error.what()});
    }
  }
  if (errors.size() == sites) throw InputError(errors.front());
  settle_objective(request, found);
  rank_options(found);
  if (const PlanOption* best = found.best()) {
    append(found.warnings, best->result.warnings);
  } else if (found.options.empty()) {
    found.warnings.push_back({Warning::Code::kDoesNotFit, "no layout fits in memory; try more GPUs"});
  } else {
    found.warnings.push_back({Warning::Code::kIncomplete, "no option meets the deadline and the budget"});
  }
  return found;
}

}  // namespace gradwire
