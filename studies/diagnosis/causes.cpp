#include "studies/diagnosis/causes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "sim/error.h"
#include "sim/memo.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

// A fault that leaves the times a third off explains nothing. The simulator is seldom half as far from a healthy run.
constexpr double kPoorMisfit = 0.3;
constexpr size_t kMostTestedCauses = 4;
constexpr size_t kCauseSizesPerBand = 8;
constexpr int kFewestRanksToScreen = 128;
// A screened fault may owe this much misfit to its closed forms.
constexpr double kErrorOfClosedForms = 0.2;

double busbw_under(const ScenarioChange& change, const Case& measured, const RunShape& shape, Bytes size) {
  Scenario scenario = degraded(reconfigured(measured, change.reconfiguration), change.degradation);
  CollectiveWorkload& collective = scenario.collective();
  collective.op = shape.op;
  collective.sizes = {size};
  collective.nodes = shape.nodes;
  collective.gpus_per_node = shape.gpus_per_node();
  collective.gpus_per_process = 1;
  return bus_factor(shape.op, shape.ranks) * size.real() / predict(scenario).times[0] / 1e9;
}

// Of a few other runs, the one on which two causes differ most.
std::optional<NextTest> discriminating_test(const MeasuredRun& run, const ScenarioChange& first,
                                            const ScenarioChange& second) {
  const Bytes size = gibibytes(1);
  const int all = run.shape.gpus_per_node();
  std::optional<NextTest> best;
  double widest = std::log(1.15);
  for (const auto& [op, nodes, gpus] :
       {std::tuple(Op::kAllReduce, 1, all), std::tuple(Op::kAllReduce, std::min(2, run.shape.nodes), all),
        std::tuple(Op::kAllReduce, run.shape.nodes, 1), std::tuple(Op::kAllGather, run.shape.nodes, all),
        std::tuple(Op::kSendRecv, run.shape.nodes, all),
        std::tuple(Op::kAllToAll, std::min(16, run.shape.nodes), all)}) {
    if (nodes * gpus < 2) continue;
    const RunShape shape{op, nodes * gpus, nodes};
    const double one = busbw_under(first, run.measured, shape, size);
    const double other = busbw_under(second, run.measured, shape, size);
    // An earlier test is simpler to run, so a later one must be clearly better.
    if (std::abs(std::log(one / other)) <= widest) continue;
    widest = 1.2 * std::abs(std::log(one / other));
    best = NextTest{shape, size, {one, other}};
  }
  return best;
}

// Candidate faults, each with how well it explains some runs.
class Contest {
 public:
  Contest(const std::vector<ObservedRun>& runs, std::vector<FaultCandidate> candidates, const Clues& clues)
      : runs_(runs), candidates_(std::move(candidates)), clues_(clues), fits_(candidates_.size()) {}

  CauseRanking run(bool screens, const Workers& workers);

 private:
  struct Entry {
    size_t candidate;
    double cost;  // Of its cause, whose candidates share its prior.
  };
  struct Standings {
    std::vector<Entry> listed;
    std::optional<Entry> poor_fit;
  };

  const CandidateFit& fit_of(const Entry& entry) const { return *fits_[entry.candidate]; }
  bool is_guess(const Entry& entry) const { return !clues_.proven.contains(fit_of(entry).cause); }
  std::vector<Entry> best_of_each_cause() const;
  Standings standings() const;
  std::vector<size_t> left_to_confirm(const Standings& standings) const;

  const std::vector<ObservedRun>& runs_;
  std::vector<FaultCandidate> candidates_;
  const Clues& clues_;
  std::vector<std::optional<CandidateFit>> fits_;
  double misfit_limit_ = 0;
};

std::vector<Contest::Entry> Contest::best_of_each_cause() const {
  std::map<Cause, Entry> best;
  for (size_t i = 0; i < fits_.size(); ++i) {
    const std::optional<CandidateFit>& fit = fits_[i];
    if (!fit || (fit->misfit >= misfit_limit_ && !clues_.proven.contains(fit->cause))) continue;
    Entry entry{i, fit->cost};
    if (clues_.costs.contains(fit->cause)) entry.cost += clues_.costs.at(fit->cause);
    entry.cost += std::log(std::ranges::count(candidates_, fit->cause, &FaultCandidate::cause));
    if (!best.contains(fit->cause) || entry.cost < best.at(fit->cause).cost) best.insert_or_assign(fit->cause, entry);
  }
  std::vector<Entry> list;
  list.reserve(best.size());
  for (const auto& [cause, entry] : best) list.push_back(entry);
  return list;
}

Contest::Standings Contest::standings() const {
  std::vector<Entry> ranked = best_of_each_cause();
  std::ranges::stable_sort(ranked, {}, [&](const Entry& entry) { return std::pair(is_guess(entry), entry.cost); });
  Standings standings;
  const auto misfit_of = [&](const Entry& entry) { return fit_of(entry).misfit; };
  const auto is_poor = [&](const Entry& entry) { return misfit_of(entry) > kPoorMisfit; };
  if (!ranked.empty() && std::ranges::all_of(ranked, is_poor))
    standings.poor_fit = std::ranges::min(ranked, {}, misfit_of);
  std::erase_if(ranked, [&](const Entry& entry) { return is_guess(entry) && is_poor(entry); });
  for (const Entry& entry : ranked) {
    // Beyond this, a cause is hundreds of times less likely than the first.
    const bool is_remote = !is_guess(ranked.front()) || entry.cost > ranked.front().cost + 6;
    if (is_guess(entry) && is_remote && standings.listed.size() >= 2) break;
    standings.listed.push_back(entry);
  }
  return standings;
}

// Of the faults that are shown, or that may truly fit well, those that have only been screened.
std::vector<size_t> Contest::left_to_confirm(const Standings& standings) const {
  std::map<Cause, size_t> closest;
  for (size_t i = 0; i < fits_.size(); ++i) {
    if (!fits_[i]) continue;
    size_t& best = closest.try_emplace(fits_[i]->cause, i).first->second;
    if (fits_[i]->misfit < fits_[best]->misfit) best = i;
  }
  std::set<size_t> due;
  for (const auto& [cause, candidate] : closest) {
    if (fits_[candidate]->misfit < kErrorOfClosedForms) due.insert(candidate);
  }
  for (const Entry& entry : standings.listed) due.insert(entry.candidate);
  if (standings.poor_fit) due.insert(standings.poor_fit->candidate);
  std::erase_if(due, [&](size_t candidate) { return !fits_[candidate]->is_estimate; });
  return {due.begin(), due.end()};
}

// A full simulation may cost a candidate its place, so they go on until all that matter have had one.
CauseRanking Contest::run(bool screens, const Workers& workers) {
  const auto fit = [&](size_t i) {
    fits_[i] = fit_candidate(candidates_[i], runs_, clues_.proven.contains(candidates_[i].cause), screens);
  };
  // A fault that closes little of the gap does not explain it.
  const auto find_limit = [&] { misfit_limit_ = 0.85 * misfit_without_fault(runs_); };
  parallel_for(
      candidates_.size() + 1, [&](size_t task) { task == 0 ? find_limit() : fit(task - 1); }, workers);
  for (std::vector<size_t> due = left_to_confirm(standings()); !due.empty(); due = left_to_confirm(standings())) {
    const auto confirm = [&](size_t i) { fits_[due[i]] = confirmed(*fits_[due[i]], candidates_[due[i]], runs_); };
    parallel_for(due.size(), confirm, workers);
  }

  const auto with_cost_of_cause = [&](const Entry& entry) {
    CandidateFit costed = fit_of(entry);
    costed.cost = entry.cost;
    return costed;
  };
  const auto [listed, poor_fit] = standings();
  CauseRanking ranking{.clues = clues_.sentences, .was_screened = screens};
  std::ranges::transform(listed, std::back_inserter(ranking.causes), with_cost_of_cause);
  if (poor_fit) ranking.poor_fit = with_cost_of_cause(*poor_fit);
  return ranking;
}

}  // namespace

CauseRanking rank_causes(const std::vector<MeasuredRun>& runs, const Clues& clues, const ClusterSpec& spec,
                         const Workers& workers) {
  precondition(!runs.empty(), "there is a run to explain");
  Memo memo;
  std::vector<ObservedRun> observed;
  for (const MeasuredRun& run : runs) {
    const Case sample = thinned(run.measured, kCauseSizesPerBand);
    observed.push_back({sample, scenario_of(sample), &memo});
  }
  const auto largest = std::ranges::max_element(runs, {}, [](const MeasuredRun& run) { return run.shape.ranks; });
  const NetworkOptions& network = observed[largest - runs.begin()].scenario.network;
  std::vector<FaultCandidate> candidates = fault_candidates(spec, largest->shape, network.nccl, clues.nics);
  std::erase_if(candidates, [&](const FaultCandidate& candidate) { return !clues.allows(candidate.cause); });
  const bool screens = network.engine == EngineKind::kFlow && network.shortcuts.screen &&
                       network.shortcuts.closed_form && largest->shape.ranks >= kFewestRanksToScreen;
  CauseRanking ranking = Contest(observed, std::move(candidates), clues).run(screens, workers);
  const std::vector<CandidateFit>& causes = ranking.causes;
  for (size_t i = 1; i < std::min(causes.size(), kMostTestedCauses) && !ranking.next_test; ++i) {
    ranking.next_test = discriminating_test(*largest, causes[0].change, causes[i].change);
    if (ranking.next_test) ranking.next_test->other = causes[i].cause;
  }
  return ranking;
}

}  // namespace gradwire
