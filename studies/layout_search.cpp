#include "studies/layout_search.h"

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>
#include <span>

#include "scenario/quantities.h"
#include "scenario/simulate.h"
#include "scenario/training.h"
#include "studies/layouts.h"

namespace gradwire {
namespace {

double sample_seconds(const Json& result) {
  return result["training"]["step_s"].get<double>() / result["layout_keys"]["global_batch"].get<double>();
}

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

struct SearchEffort {
  size_t wanted;
  size_t most_simulations;
  double least_gain;  // A layout that cannot beat those in hand by this share is not worth simulating.
};

Json search_among(const Json& scenario, const std::vector<LayoutCandidate>& candidates, const SearchEffort& effort,
                  const Workers& workers) {
  std::vector<Json> results(std::min(candidates.size(), effort.most_simulations));
  std::vector<double> times(results.size(), kUnlimited);
  // Only earlier candidates count, so that threads simulate all that one thread would, and perhaps a few more.
  const auto may_win = [&](size_t index) {
    if (index < effort.wanted) return true;
    std::vector<double> best(effort.wanted);
    std::ranges::partial_sort_copy(std::span(times).first(index), best);
    return candidates[index].least_sample_seconds() < best.back() * (1 - effort.least_gain);
  };
  std::mutex mutex;
  const auto try_one = [&](size_t index) {
    std::unique_lock lock(mutex);
    if (!may_win(index)) return;
    lock.unlock();
    const Json keys = layout_keys(candidates[index]);
    results[index] = simulate(with_keys(scenario, keys), {.network_cost = false});
    results[index]["layout_keys"] = keys;
    lock.lock();
    times[index] = sample_seconds(results[index]);
  };
  parallel_for(results.size(), try_one, workers);

  // Candidates are in the order of their bounds, so after the first that cannot win, none can.
  size_t needed = 0;
  while (needed < results.size() && may_win(needed)) ++needed;
  const bool is_exhaustive = needed == candidates.size() || !may_win(needed);
  results.resize(needed);
  std::ranges::stable_sort(results, {}, sample_seconds);
  results.resize(std::min(needed, effort.wanted));
  return {{"simulated", needed}, {"is_exhaustive", is_exhaustive}, {"results", results}};
}

}  // namespace

Json search_layouts(const Json& scenario, size_t wanted, size_t most_simulations, const Workers& workers) {
  const std::vector<LayoutCandidate> all = candidate_layouts(scenario, workers);
  Json search{{"candidates", all.size()}, {"fitting", std::ranges::count_if(all, &LayoutCandidate::fits)}};
  search.update(search_among(scenario, worth_simulating(all), {wanted, most_simulations, 0}, workers));
  return search;
}

size_t usual_simulations(int64_t gpus) { return gpus > 0 ? std::clamp<int64_t>(4096 / gpus, 16, 96) : 16; }

Json with_best_layout(const Json& scenario, const Workers& workers) {
  const std::vector<LayoutCandidate> candidates = worth_simulating(candidate_layouts(scenario, workers));
  if (candidates.size() == 1) return with_keys(scenario, layout_keys(candidates.front()));
  const SearchEffort effort{1, usual_simulations(training_gpus(scenario["training"])), 0.01};
  // Packets would take minutes for each layout tried, so they play only the one that `flow` finds.
  Json searched = scenario;
  if (const Json engine = scenario.value("engine", Json());
      engine.is_string() && simplified(engine.get<std::string>()) == "packet")
    searched["engine"] = "flow";
  return with_keys(scenario, search_among(searched, candidates, effort, workers)["results"][0]["layout_keys"]);
}

}  // namespace gradwire
