#include "studies/layout_search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "scenario/simulate.h"
#include "studies/gaussian_process.h"
#include "studies/layouts.h"

namespace gradwire {
namespace {

constexpr size_t kUsualMostSimulations = 256;
constexpr size_t kFewestSimulations = 16;
// A fixed number, so that the answer does not depend on the number of cores.
constexpr size_t kSimulationsAtOnce = 4;
constexpr double kOptimism = 3;       // Standard deviations by which an estimate is lowered.
constexpr double kLeastGain = 0.005;  // A layout that is unlikely to save this share is not worth simulating.
constexpr double kNotableGain = 0.02;
constexpr int kFewestGpusToScreen = 256;

double sample_seconds(const Result& result) {
  return result.training().step_s / result.scenario.training().run.global_batch;
}

// Those with memory to spare; failing that, the one that needs least.
std::vector<LayoutCandidate> worth_simulating(std::vector<LayoutCandidate> candidates) {
  const LayoutCandidate smallest = *std::ranges::min_element(candidates, {}, &LayoutCandidate::memory_share);
  std::erase_if(candidates, [](const LayoutCandidate& candidate) { return !candidate.fits(); });
  return candidates.empty() ? std::vector{smallest} : candidates;
}

// Layouts that lie near each other here exceed their bounds by about the same factor.
std::vector<std::vector<double>> coordinates_of(const std::vector<LayoutCandidate>& candidates) {
  std::vector<std::vector<double>> points;
  for (const LayoutCandidate& candidate : candidates) {
    const Layout& layout = candidate.choice.layout;
    const auto doublings = [](double degree) { return std::log2(std::max(1.0, degree)); };
    points.push_back({doublings(layout.tp) / 4, doublings(layout.pp) / 4, doublings(layout.vpp) / 6,
                      doublings(layout.cp) / 4, doublings(layout.ep) / 4, doublings(layout.micro_batch) / 8,
                      doublings(layout.shard_group) / 6, layout.sharding >= Sharding::kZero3 ? 1.0 : 0.0,
                      layout.pp > 1 ? 0.25 : 0.0, static_cast<double>(layout.recompute) / 8,
                      layout.across_sites == SiteSplit::kData ? 1.0 : 0.0});
  }
  return points;
}

// Hashing and faults make all ranks differ, so that a step takes far longer to simulate. The same cluster without them
// is quick to simulate and hardly ever slower, so it can screen the layouts. Empty if there is nothing to gain.
std::optional<Scenario> evened_out(const Scenario& scenario) {
  const ClusterSpec& spec = scenario.cluster.spec;
  const bool is_hashed = spec.fabric.routing == Routing::kEcmp;
  if ((!is_hashed && spec.faults.empty()) || scenario.training().run.gpus < kFewestGpusToScreen) return std::nullopt;
  Scenario even = scenario.editable();
  even.cluster.spec.faults.clear();
  if (is_hashed) even.cluster.spec.fabric.routing = Routing::kAdaptive;
  return even;
}

// A bound takes every link at its full rate, so it is loose where the network binds, and by different factors for
// different layouts. The search learns the logarithm of that factor as it goes, and always simulates next the layouts
// that could plausibly be fastest. Only the bounds themselves ever rule one out for certain.
class LayoutSearcher {
 public:
  LayoutSearcher(const Scenario& scenario, const std::vector<LayoutCandidate>& candidates, const SearchEffort& effort)
      : scenario_(scenario),
        candidates_(candidates),
        effort_(effort),
        screen_(effort.simulations ? std::nullopt : evened_out(scenario)),
        excess_(coordinates_of(candidates)),
        is_tried_(candidates.size()) {}

  LayoutSearch run(const Workers& workers) {
    if (screen_) simulate_batch(winners_on(*screen_, workers), workers);
    for (std::vector<size_t> batch = next_batch(); !batch.empty(); batch = next_batch()) simulate_batch(batch, workers);
    const SearchCounts found = counts();
    return {std::move(fastest_), found};
  }

 private:
  std::vector<size_t> winners_on(const Scenario& screen, const Workers& workers) {
    std::vector<size_t> winners;
    for (const Result& result : LayoutSearcher(screen, candidates_, effort_).run(workers).fastest) {
      const auto found =
          std::ranges::find(candidates_, result.scenario.training().layout_choice(), &LayoutCandidate::choice);
      pick(found - candidates_.begin(), winners);
    }
    return winners;
  }

  void pick(size_t index, std::vector<size_t>& batch) {
    excess_.expect(index);
    is_tried_[index] = true;
    ++tried_;
    batch.push_back(index);
  }

  void simulate_batch(const std::vector<size_t>& batch, const Workers& workers) {
    const double worth_trying = time_to_beat() * (1 - kLeastGain);
    std::vector<Result> results(batch.size());
    std::vector<std::optional<double>> screened_out(batch.size());
    const auto try_one = [&](size_t i) {
      const auto on = [&](const Scenario& scenario) {
        return simulate(laid_out(scenario, candidates_[batch[i]].choice), {.network_cost = false});
      };
      if (const double least = screen_ && worth_trying < kUnlimited ? sample_seconds(on(*screen_)) : 0;
          least >= worth_trying) {
        screened_out[i] = least;
      } else {
        results[i] = on(scenario_);
      }
    };
    const auto report = [&](size_t done, size_t /*total*/) {
      if (workers.on_progress) workers.on_progress(tried_ - batch.size() + done, most_simulations());
    };
    parallel_for(batch.size(), try_one, {workers.threads, report});
    for (size_t i = 0; i < batch.size(); ++i) {
      const double time = screened_out[i] ? screened_out[i].value_or(0) : sample_seconds(results[i]);
      excess_.observe(std::log(time / candidates_[batch[i]].least_sample_seconds()));
      if (screened_out[i]) {
        fastest_screened_out_ = std::min(fastest_screened_out_, time);
      } else {
        keep_if_fast(std::move(results[i]));
      }
    }
  }

  size_t most_simulations() const {
    return std::min(candidates_.size(), effort_.simulations.value_or(std::max(kUsualMostSimulations, effort_.wanted)));
  }
  double time_to_beat() const {
    return fastest_.size() < effort_.wanted ? kUnlimited : sample_seconds(fastest_.back());
  }
  bool may_win(size_t index) const {
    return !is_tried_[index] && candidates_[index].least_sample_seconds() < time_to_beat();
  }

  double optimistic_seconds(size_t index) const {
    const double excess = excess_.mean(index) - kOptimism * excess_.deviation(index);
    return candidates_[index].least_sample_seconds() * std::exp(std::max(0.0, excess));
  }

  // Empty if bounds rule out all that are left.
  std::optional<size_t> most_promising() const {
    std::optional<size_t> best;
    double least = kUnlimited;
    for (size_t index = 0; index < candidates_.size(); ++index) {
      const double seconds = may_win(index) ? optimistic_seconds(index) : kUnlimited;
      if (seconds >= least) continue;
      least = seconds;
      best = index;
    }
    return best;
  }

  std::vector<size_t> next_batch() {
    const bool may_stop = !effort_.simulations && tried_ >= kFewestSimulations;
    std::vector<size_t> batch;
    while (batch.size() < kSimulationsAtOnce && tried_ < most_simulations()) {
      const std::optional<size_t> next = most_promising();
      if (!next || (may_stop && optimistic_seconds(*next) > time_to_beat() * (1 - kLeastGain))) break;
      pick(*next, batch);
    }
    return batch;
  }

  void keep_if_fast(Result result) {
    const double time = sample_seconds(result);
    fastest_.insert(std::ranges::upper_bound(fastest_, time, {}, sample_seconds), std::move(result));
    if (fastest_.size() > effort_.wanted) fastest_.pop_back();
  }

  SearchCounts counts() const {
    const double best = sample_seconds(fastest_.front());
    SearchCounts counts{.simulated = tried_,
                        .is_exhaustive = !most_promising() && fastest_screened_out_ >= time_to_beat()};
    counts.most_left = std::max(0.0, 1 - fastest_screened_out_ / best);
    for (size_t index = 0; index < candidates_.size(); ++index) {
      if (!may_win(index)) continue;
      counts.most_left = std::max(counts.most_left, 1 - candidates_[index].least_sample_seconds() / best);
      counts.likely_left = std::max(counts.likely_left, 1 - optimistic_seconds(index) / best);
    }
    // So few layouts say too little about the others.
    if (tried_ < kFewestSimulations) counts.likely_left = counts.most_left;
    return counts;
  }

  const Scenario& scenario_;
  const std::vector<LayoutCandidate>& candidates_;
  SearchEffort effort_;
  std::optional<Scenario> screen_;
  double fastest_screened_out_ = kUnlimited;  // Seconds a sample, on the screen.
  GaussianProcess excess_;
  std::vector<bool> is_tried_;
  size_t tried_ = 0;
  std::vector<Result> fastest_;
};

SearchCounts with_totals(SearchCounts counts, const std::vector<LayoutCandidate>& all) {
  counts.candidates = all.size();
  counts.fitting = std::ranges::count_if(all, &LayoutCandidate::fits);
  return counts;
}

}  // namespace

Scenario for_searching(const Scenario& scenario) {
  Scenario searched = scenario.editable();
  if (searched.network.engine == EngineKind::kPacket) searched.network.engine = EngineKind::kFlow;
  return searched;
}

LayoutSearch search_layouts(const Scenario& scenario, const SearchEffort& effort, const Workers& workers) {
  const std::vector<LayoutCandidate> all = candidate_layouts(scenario, workers);
  LayoutSearch search = LayoutSearcher(scenario, worth_simulating(all), effort).run(workers);
  search.counts = with_totals(search.counts, all);
  return search;
}

ChosenLayout best_layout(const Scenario& scenario, const SearchEffort& effort, const Workers& workers) {
  const std::vector<LayoutCandidate> all = candidate_layouts(scenario, workers);
  const std::vector<LayoutCandidate> candidates = worth_simulating(all);
  if (candidates.size() == 1) return {candidates.front().choice, with_totals({}, all)};
  const Scenario searched = for_searching(scenario);
  const LayoutSearch search = LayoutSearcher(searched, candidates, effort).run(workers);
  return {search.fastest.front().scenario.training().layout_choice(), with_totals(search.counts, all)};
}

Warnings caveats_of(const SearchCounts& counts) {
  if (counts.likely_left < kNotableGain) return {};
  return {{Warning::Code::kIncomplete,
           fmt::format(
               "the search stopped after {} layouts, and another could well be {:.0f}% faster; try --simulations {}",
               counts.simulated, 100 * counts.likely_left, std::max(4 * counts.simulated, kUsualMostSimulations))}};
}

}  // namespace gradwire
