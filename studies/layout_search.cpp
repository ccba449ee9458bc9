#include "studies/layout_search.h"

#include <algorithm>
#include <mutex>
#include <span>

#include "scenario/simulate.h"
#include "studies/layouts.h"

namespace gradwire {
namespace {

double sample_seconds(const Result& result) {
  return result.training().step_s / result.scenario.training().run.global_batch;
}

// Those with memory to spare; failing that, the one that needs least.
std::vector<LayoutCandidate> worth_simulating(std::vector<LayoutCandidate> candidates) {
  const LayoutCandidate smallest = *std::ranges::min_element(candidates, {}, &LayoutCandidate::memory_share);
  std::erase_if(candidates, [](const LayoutCandidate& candidate) { return !candidate.fits(); });
  return candidates.empty() ? std::vector{smallest} : candidates;
}

struct SearchEffort {
  size_t wanted;
  size_t most_simulations;
  double least_gain;  // A layout that cannot beat those in hand by this share is not worth simulating.
};

LayoutSearch search_among(const Scenario& scenario, const std::vector<LayoutCandidate>& candidates,
                          const SearchEffort& effort, const Workers& workers) {
  std::vector<Result> results(std::min(candidates.size(), effort.most_simulations));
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
    results[index] = simulate(laid_out(scenario, candidates[index].choice), {.network_cost = false});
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
  return {std::move(results), {.simulated = needed, .is_exhaustive = is_exhaustive}};
}

}  // namespace

LayoutSearch search_layouts(const Scenario& scenario, size_t wanted, size_t most_simulations, const Workers& workers) {
  const std::vector<LayoutCandidate> all = candidate_layouts(scenario, workers);
  LayoutSearch search = search_among(scenario, worth_simulating(all), {wanted, most_simulations, 0}, workers);
  search.counts.candidates = all.size();
  search.counts.fitting = std::ranges::count_if(all, &LayoutCandidate::fits);
  return search;
}

size_t usual_simulations(int64_t gpus) { return std::clamp<int64_t>(4096 / gpus, 16, 96); }

LayoutChoice best_layout(const Scenario& scenario, const Workers& workers) {
  const std::vector<LayoutCandidate> candidates = worth_simulating(candidate_layouts(scenario, workers));
  if (candidates.size() == 1) return candidates.front().choice;
  // Packets would take minutes for each layout tried, so they play only the one that `flow` finds.
  Scenario searched = scenario.editable();
  if (searched.network.engine == EngineKind::kPacket) searched.network.engine = EngineKind::kFlow;
  const SearchEffort effort{1, usual_simulations(scenario.training().run.gpus), 0.01};
  return search_among(searched, candidates, effort, workers).fastest.front().scenario.training().layout_choice();
}

}  // namespace gradwire
