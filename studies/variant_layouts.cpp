#include "studies/variant_layouts.h"

#include <nlohmann/json.hpp>

#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "studies/figures.h"
#include "studies/layouts.h"

namespace gradwire {
namespace {

// Lower is better. A layout with memory to spare beats any that has none, and those go by what they need.
std::pair<double, double> demerit_of(const Result& result) {
  const Memory& memory = result.training().memory;
  return {std::max(LayoutCandidate::kFullestMemory, memory.total() / memory.capacity), work_seconds(result)};
}

LayoutSearch search_variant(const Variant& variant, const SearchEffort& effort, const Workers& workers) {
  Scenario scenario = for_searching(read_scenario_to_lay_out(*variant.scenario));
  TrainingWorkload& training = scenario.training();
  LayoutSearch search = search_layouts(scenario, effort, workers);
  // A search leaves out unsharded layouts, which never win unless a switch serves their all-reduce.
  const bool may_gain = scenario.cluster.spec.aggregation != Aggregation::kNone &&
                        search.fastest.front().scenario.training().run.layout.sharding != Sharding::kNone &&
                        !training.given.contains(LayoutKey::kSharding) && training.run.layout.shard_group <= 1;
  if (!may_gain) return search;
  training.run.layout.sharding = Sharding::kNone;
  training.given.insert(LayoutKey::kSharding);
  LayoutSearch unsharded = search_layouts(scenario, effort, workers);
  search.counts.add(unsharded.counts);
  if (demerit_of(unsharded.fastest.front()) < demerit_of(search.fastest.front()))
    search.fastest = std::move(unsharded.fastest);
  return search;
}

void try_layouts(const Variant& variant, const std::vector<LayoutChoice>& choices, Memo* memo, Result& best) {
  for (const LayoutChoice& choice : choices) {
    if (choice == best.scenario.training().layout_choice()) continue;
    try {
      Result result = simulate(for_searching(read_scenario(with_layout_where_open(*variant.scenario, choice))),
                               {.network_cost = false, .memo = memo});
      if (demerit_of(result) < demerit_of(best)) best = std::move(result);
    } catch (const InputError&) {
      continue;  // Another variant's layout need not be possible here.
    }
  }
}

}  // namespace

Json with_layout_where_open(const Json& scenario, const LayoutChoice& choice) {
  Json laid = with_layout(scenario, choice);
  for (const auto& [key, value] : scenario["training"].items()) {
    if (!value.is_null()) laid["training"][key] = value;
  }
  return laid;
}

std::vector<ChosenLayout> best_layouts(const ComparisonRequest& request, const Workers& workers) {
  std::vector<LayoutSearch> searches(request.variants.size());
  // A search leaves cores idle at the end of each batch, which the others then use.
  const Workers shares{static_cast<int>(ceil_div(workers.threads, std::ssize(searches))), {}, workers.memo};
  const auto search_one = [&](size_t index) {
    const Variant& variant = request.variants[index];
    searches[index] =
        variant.naming([&] { return search_variant(variant, {.simulations = request.simulations}, shares); });
  };
  parallel_for(searches.size(), search_one, workers);
  std::vector<LayoutChoice> winners;
  for (const LayoutSearch& search : searches) {
    const LayoutChoice winner = search.fastest.front().scenario.training().layout_choice();
    if (std::ranges::count(winners, winner) == 0) winners.push_back(winner);
  }
  std::vector<ChosenLayout> chosen(searches.size());
  const auto choose = [&](size_t index) {
    Result& best = searches[index].fastest.front();
    try_layouts(request.variants[index], winners, workers.memo, best);
    chosen[index] = {best.scenario.training().layout_choice(), searches[index].counts};
  };
  parallel_for(searches.size(), choose, workers);
  return chosen;
}

}  // namespace gradwire
