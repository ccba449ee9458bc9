#include "studies/layout_search.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "scenario/simulate.h"
#include "studies/layouts.h"

namespace gradwire {
namespace {

// Fixed, so that the answer does not depend on the number of cores.
constexpr size_t kLayoutsAtOnce = 8;
constexpr size_t kQuickSearchSimulations = 24;

double seconds_per_token(const Json& result) { return 1 / result["training"]["tokens_per_s"].get<double>(); }

// Those with memory to spare; failing that, the one that needs least.
std::vector<LayoutCandidate> worth_simulating(std::vector<LayoutCandidate> candidates) {
  const LayoutCandidate smallest = *std::ranges::min_element(candidates, {}, &LayoutCandidate::memory_share);
  std::erase_if(candidates, [](const LayoutCandidate& candidate) { return !candidate.fits(); });
  return candidates.empty() ? std::vector{smallest} : candidates;
}

Json with_keys(Json scenario, const Json& keys) {
  scenario["training"].update(keys);
  return scenario;
}

Json search_among(const Json& scenario, const std::vector<LayoutCandidate>& candidates, size_t wanted,
                  size_t most_simulations, const Workers& workers) {
  std::vector<Json> results;
  size_t simulated = 0;
  // Candidates are in the order of their bounds, so those that may still win come first.
  const auto contenders = [&]() -> size_t {
    if (results.size() < wanted) return candidates.size();
    const double worst_kept = results.back()["training"]["step_s"];
    return std::ranges::lower_bound(candidates, worst_kept, {}, &LayoutCandidate::least_step_seconds) -
           candidates.begin();
  };
  for (size_t end = 0; (end = std::min(contenders(), most_simulations)) > simulated;) {
    std::vector<Json> round(std::min(kLayoutsAtOnce, end - simulated));
    const auto simulate_one = [&](size_t i) {
      const Json keys = layout_keys(candidates[simulated + i]);
      round[i] = simulate(with_keys(scenario, keys), {.network_cost = false});
      round[i]["layout_keys"] = keys;
    };
    const auto report = [&](size_t done, size_t /*total*/) {
      if (workers.on_progress) workers.on_progress(simulated + done, end);
    };
    parallel_for(round.size(), simulate_one, {workers.threads, report});
    simulated += round.size();
    std::ranges::move(round, std::back_inserter(results));
    std::ranges::stable_sort(results, {}, seconds_per_token);
    results.resize(std::min(results.size(), wanted));
  }
  return {{"simulated", simulated}, {"is_exhaustive", contenders() <= simulated}, {"results", results}};
}

}  // namespace

Json search_layouts(const Json& scenario, size_t wanted, size_t most_simulations, const Workers& workers) {
  const std::vector<LayoutCandidate> all = candidate_layouts(scenario, workers);
  Json search{{"candidates", all.size()}, {"fitting", std::ranges::count_if(all, &LayoutCandidate::fits)}};
  search.update(search_among(scenario, worth_simulating(all), wanted, most_simulations, workers));
  return search;
}

Json with_best_layout(const Json& scenario, const Workers& workers) {
  const std::vector<LayoutCandidate> candidates = worth_simulating(candidate_layouts(scenario, workers));
  if (candidates.size() == 1) return with_keys(scenario, layout_keys(candidates.front()));
  return with_keys(
      scenario, search_among(scenario, candidates, 1, kQuickSearchSimulations, workers)["results"][0]["layout_keys"]);
}

}  // namespace gradwire
