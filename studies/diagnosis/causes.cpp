#include "studies/diagnosis/causes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "sim/error.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

// A fault that leaves the times a third off explains nothing. The simulator is seldom half as far from a healthy run.
constexpr double kPoorMisfit = 0.3;
constexpr size_t kMostTestedCauses = 4;
constexpr size_t kCauseSizesPerBand = 8;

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

// The best candidate of each cause, with the cause's cost: its candidates share its prior.
std::vector<CandidateFit> best_of_each_cause(const std::vector<ObservedRun>& runs,
                                             const std::vector<FaultCandidate>& candidates, const Clues& clues,
                                             const Workers& workers) {
  std::vector<std::optional<CandidateFit>> fits(candidates.size());
  parallel_for(
      candidates.size(),
      [&](size_t i) { fits[i] = fit_candidate(candidates[i], runs, clues.proven.contains(candidates[i].cause)); },
      workers);
  // A fault that closes little of the gap does not explain it.
  const double misfit_limit = 0.85 * misfit_without_fault(runs);
  std::map<Cause, CandidateFit> best;
  for (std::optional<CandidateFit>& fit : fits) {
    if (!fit) continue;
    const bool is_plausible = fit->misfit < misfit_limit || clues.proven.contains(fit->cause);
    if (!is_plausible) continue;
    if (clues.costs.contains(fit->cause)) fit->cost += clues.costs.at(fit->cause);
    fit->cost += std::log(std::ranges::count(candidates, fit->cause, &FaultCandidate::cause));
    if (!best.contains(fit->cause) || fit->cost < best.at(fit->cause).cost) best.insert_or_assign(fit->cause, *fit);
  }
  std::vector<CandidateFit> list;
  list.reserve(best.size());
  for (const auto& entry : best) list.push_back(entry.second);
  return list;
}

}  // namespace

CauseRanking rank_causes(const std::vector<MeasuredRun>& runs, const Clues& clues, const ClusterSpec& spec,
                         const Workers& workers) {
  precondition(!runs.empty(), "there is a run to explain");
  std::vector<ObservedRun> observed;
  for (const MeasuredRun& run : runs) {
    const Case sample = thinned(run.measured, kCauseSizesPerBand);
    observed.push_back({sample, scenario_of(sample)});
  }
  const auto largest = std::ranges::max_element(runs, {}, [](const MeasuredRun& run) { return run.shape.ranks; });
  const nccl::Settings& nccl = observed[largest - runs.begin()].scenario.network.nccl;
  std::vector<FaultCandidate> candidates = fault_candidates(spec, largest->shape, nccl, clues.nics);
  std::erase_if(candidates, [&](const FaultCandidate& candidate) { return !clues.allows(candidate.cause); });
  std::vector<CandidateFit> ranked = best_of_each_cause(observed, candidates, clues, workers);
  const auto is_guess = [&](const CandidateFit& fit) { return !clues.proven.contains(fit.cause); };
  std::ranges::stable_sort(ranked, {}, [&](const CandidateFit& fit) { return std::pair(is_guess(fit), fit.cost); });

  CauseRanking ranking{.clues = clues.sentences};
  const auto is_poor = [](const CandidateFit& fit) { return fit.misfit > kPoorMisfit; };
  if (!ranked.empty() && std::ranges::all_of(ranked, is_poor))
    ranking.poor_fit = std::ranges::min(ranked, {}, &CandidateFit::misfit);
  std::erase_if(ranked, [&](const CandidateFit& fit) { return is_guess(fit) && is_poor(fit); });
  std::vector<CandidateFit>& causes = ranking.causes;
  for (const CandidateFit& fit : ranked) {
    // Beyond this, a cause is hundreds of times less likely than the first.
    const bool is_remote = !is_guess(ranked.front()) || fit.cost > ranked.front().cost + 6;
    if (is_guess(fit) && is_remote && causes.size() >= 2) break;
    causes.push_back(fit);
  }
  for (size_t i = 1; i < std::min(causes.size(), kMostTestedCauses) && !ranking.next_test; ++i) {
    ranking.next_test = discriminating_test(*largest, causes[0].change, causes[i].change);
    if (ranking.next_test) ranking.next_test->other = causes[i].cause;
  }
  return ranking;
}

}  // namespace gradwire
