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
// The looser the bounds, the more rests on the estimates. So many more are made for each share of the best time that
// the bounds leave open.
constexpr double kSimulationsForLooseBounds = 96;
// A fixed number, so that the answer does not depend on the number of cores.
constexpr size_t kSimulationsAtOnce = 4;
constexpr double kOptimism = 3;       // Standard deviations by which an estimate is lowered.
constexpr double kLeastGain = 0.005;  // A layout that is unlikely to save this share is not worth simulating.
// A step in lockstep may be 2% off, so that a smaller gain than this is not to be told from that error.
constexpr double kLeastGainInLockstep = 0.01;
constexpr double kNotableGain = 0.02;
constexpr int kFewestGpusToScreen = 256;
// By how much a step may be too long that is estimated from few micro-batches.
constexpr double kErrorOfEstimate = 0.02;
// In one pipeline. Fewer take about a hundredth of a second to simulate.
constexpr int64_t kFewestPassesToEstimate = 4000;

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

// What is known of a layout that has been tried, in seconds for each sample.
struct Trial {
  size_t candidate = 0;
  double seconds = 0;
  double least = 0;              // That a full simulation may give.
  bool is_on_screen = false;     // Its time is that of the even cluster.
  bool is_simulated = false;     // In full.
  std::optional<Result> result;  // Only while it is among the fastest.
};

// A bound takes every link at its full rate, so it is loose where the network binds, and by different factors for
// different layouts. The search learns the logarithm of that factor as it goes, and always tries next the layouts that
// could plausibly be fastest. Only the bounds themselves ever rule one out for certain. A long step is at first only
// estimated, and is simulated in full if it is still among the best when no other is left to try.
class LayoutSearcher {
 public:
  LayoutSearcher(const Scenario& scenario, const std::vector<LayoutCandidate>& candidates, const SearchEffort& effort,
                 const Workers& workers)
      : scenario_(scenario),
        candidates_(candidates),
        effort_(effort),
        workers_(workers),
        screens_(!effort.simulations && scenario.network.shortcuts.screen),
        screen_(screens_ ? evened_out(scenario) : std::nullopt),
        excess_(coordinates_of(candidates)),
        is_tried_(candidates.size()) {}

  LayoutSearch run() {
    if (screen_) try_batch(winners_on(*screen_));
    while (try_batch(next_batch()) || confirm_batch()) continue;
    LayoutSearch search{.counts = counts()};
    for (Trial& trial : trials_) {
      if (!trial.is_simulated) ++search.only_screened;
      if (trial.result) search.fastest.push_back(std::move(*trial.result));
    }
    return search;
  }

 private:
  std::vector<size_t> winners_on(const Scenario& screen) {
    std::vector<size_t> winners;
    for (const Result& result : LayoutSearcher(screen, candidates_, effort_, workers_).run().fastest) {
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

  Trial simulated(size_t index, const Scenario& scenario) const {
    Result result =
        simulate(laid_out(scenario, candidates_[index].choice), {.network_cost = false, .memo = workers_.memo});
    const double seconds = sample_seconds(result);
    return {
        .candidate = index, .seconds = seconds, .least = seconds, .is_simulated = true, .result = std::move(result)};
  }

  std::optional<Trial> estimated(size_t index, const Scenario& scenario) const {
    const auto& [layout, batch] = candidates_[index].choice;
    const Scenario laid = laid_out(scenario, candidates_[index].choice);
    const int64_t passes = batch / laid.training().run.dp() / layout.micro_batch * layout.pp * layout.vpp;
    if (!screens_ || passes < kFewestPassesToEstimate) return std::nullopt;
    const std::optional<double> step = estimate_step_seconds(laid, workers_.memo);
    if (!step) return std::nullopt;
    const double seconds = *step / static_cast<double>(batch);
    return Trial{.candidate = index, .seconds = seconds, .least = seconds * (1 - kErrorOfEstimate)};
  }

  Trial tried(size_t index, double worth_trying) const {
    if (screen_ && worth_trying == kUnlimited) return simulated(index, scenario_);
    std::optional<Trial> rough = estimated(index, screen_ ? *screen_ : scenario_);
    if (!screen_) return rough ? std::move(*rough) : simulated(index, scenario_);
    const Trial even = rough && rough->least >= worth_trying ? std::move(*rough) : simulated(index, *screen_);
    if (even.least < worth_trying) return simulated(index, scenario_);
    return {.candidate = index, .seconds = even.seconds, .least = even.least, .is_on_screen = true};
  }

  bool try_batch(const std::vector<size_t>& batch) {
    const bool is_rough = std::ranges::any_of(
        trials_, [](const Trial& trial) { return trial.result && trial.result->training().folding.lockstep; });
    const double worth_trying = time_to_beat_ * (1 - (is_rough ? kLeastGainInLockstep : kLeastGain));
    std::vector<Trial> trials(batch.size());
    in_parallel(batch.size(), [&](size_t i) { trials[i] = tried(batch[i], worth_trying); });
    for (Trial& trial : trials) {
      excess_.observe(std::log(trial.seconds / candidates_[trial.candidate].least_sample_seconds()));
      trials_.push_back(std::move(trial));
    }
    rank_trials();
    return !batch.empty();
  }

  // Simulates the estimated layouts that lead, and after those the ones that may yet overtake them.
  bool confirm_batch() {
    const auto estimates_where = [&](double Trial::*seconds) {
      std::vector<Trial*> found;
      for (Trial& trial : trials_) {
        const bool is_due = !trial.is_simulated && !trial.is_on_screen && trial.*seconds <= time_to_beat_;
        if (is_due && found.size() < kSimulationsAtOnce) found.push_back(&trial);
      }
      return found;
    };
    std::vector<Trial*> due = estimates_where(&Trial::seconds);
    if (due.empty()) due = estimates_where(&Trial::least);
    in_parallel(due.size(), [&](size_t i) { *due[i] = simulated(due[i]->candidate, scenario_); });
    rank_trials();
    return !due.empty();
  }

  void in_parallel(size_t count, const std::function<void(size_t)>& task) const {
    const auto report = [&](size_t done, size_t /*total*/) {
      if (workers_.on_progress) workers_.on_progress(std::min(tried_, trials_.size() + done), most_simulations());
    };
    if (count > 0) parallel_for(count, task, {workers_.threads, report});
  }

  void rank_trials() {
    std::ranges::stable_sort(trials_, {}, &Trial::seconds);
    size_t contenders = 0;
    size_t results = 0;
    for (Trial& trial : trials_) {
      if (!trial.is_on_screen && ++contenders == effort_.wanted) time_to_beat_ = trial.seconds;
      if (trial.result && ++results > effort_.wanted) trial.result.reset();
    }
  }

  size_t most_simulations() const {
    return std::min(candidates_.size(), effort_.simulations.value_or(std::max(kUsualMostSimulations, effort_.wanted)));
  }
  bool may_win(size_t index) const {
    return !is_tried_[index] && candidates_[index].least_sample_seconds() < time_to_beat_;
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

  size_t fewest_simulations() const {
    double open = 0;
    for (size_t index = 0; index < candidates_.size(); ++index) {
      if (may_win(index)) open = std::max(open, 1 - candidates_[index].least_sample_seconds() / time_to_beat_);
    }
    return kFewestSimulations + static_cast<size_t>(kSimulationsForLooseBounds * open);
  }

  std::vector<size_t> next_batch() {
    const bool may_stop = !effort_.simulations && tried_ >= fewest_simulations();
    std::vector<size_t> batch;
    while (batch.size() < kSimulationsAtOnce && tried_ < most_simulations()) {
      const std::optional<size_t> next = most_promising();
      if (!next || (may_stop && optimistic_seconds(*next) > time_to_beat_ * (1 - kLeastGain))) break;
      pick(*next, batch);
    }
    return batch;
  }

  SearchCounts counts() const {
    const double best = std::ranges::find(trials_, true, &Trial::is_simulated)->seconds;
    double least_passed_over = kUnlimited;
    for (const Trial& trial : trials_) {
      if (!trial.is_simulated) least_passed_over = std::min(least_passed_over, trial.least);
    }
    SearchCounts counts{.simulated = tried_, .is_exhaustive = !most_promising() && least_passed_over >= time_to_beat_};
    counts.most_left = std::max(0.0, 1 - least_passed_over / best);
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
  const Workers& workers_;
  bool screens_;
  std::optional<Scenario> screen_;
  GaussianProcess excess_;
  std::vector<bool> is_tried_;
  size_t tried_ = 0;
  std::vector<Trial> trials_;  // The fastest first.
  double time_to_beat_ = kUnlimited;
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
  LayoutSearch search = LayoutSearcher(scenario, worth_simulating(all), effort, workers).run();
  search.counts = with_totals(search.counts, all);
  return search;
}

ChosenLayout best_layout(const Scenario& scenario, const SearchEffort& effort, const Workers& workers) {
  const std::vector<LayoutCandidate> all = candidate_layouts(scenario, workers);
  const std::vector<LayoutCandidate> candidates = worth_simulating(all);
  if (candidates.size() == 1) return {candidates.front().choice, with_totals({}, all)};
  const Scenario searched = for_searching(scenario);
  const LayoutSearch search = LayoutSearcher(searched, candidates, effort, workers).run();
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
