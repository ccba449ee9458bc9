#include "studies/diagnosis/causes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "sim/error.h"
#include "studies/diagnosis/clues.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

constexpr double kHopelessMisfit = 1;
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
                                             const std::vector<FaultCandidate>& candidates, const Workers& workers) {
  std::vector<std::optional<CandidateFit>> fits(candidates.size());
  parallel_for(
      candidates.size(), [&](size_t i) { fits[i] = fit_candidate(candidates[i], runs); }, workers);
  // A fault that closes little of the gap does not explain it.
  const double misfit_limit = std::min(0.85 * misfit_without_fault(runs), kHopelessMisfit);
  std::map<Cause, CandidateFit> best;
  for (std::optional<CandidateFit>& fit : fits) {
    if (!fit || !(fit->misfit < misfit_limit)) continue;
    fit->cost += std::log(std::ranges::count(candidates, fit->cause, &FaultCandidate::cause));
    if (!best.contains(fit->cause) || fit->cost < best.at(fit->cause).cost) best.insert_or_assign(fit->cause, *fit);
  }
  std::vector<CandidateFit> list;
  list.reserve(best.size());
  for (const auto& entry : best) list.push_back(entry.second);
  return list;
}

}  // namespace

CauseRanking rank_causes(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec, const Workers& workers) {
  precondition(!runs.empty(), "there is a run to explain");
  std::vector<ObservedRun> observed;
  for (const MeasuredRun& run : runs) {
    const Case sample = thinned(run.measured, kCauseSizesPerBand);
    observed.push_back({sample, scenario_of(sample)});
  }
  const auto largest = std::ranges::max_element(runs, {}, [](const MeasuredRun& run) { return run.shape.ranks; });
  const nccl::Settings& nccl = observed[largest - runs.begin()].scenario.network.nccl;
  std::vector<CandidateFit> ranked =
      best_of_each_cause(observed, fault_candidates(spec, largest->shape, nccl), workers);

  Clues clues = clues_in(runs, spec);
  for (CandidateFit& fit : ranked) fit.cost += clues.costs[fit.cause];
  std::ranges::stable_sort(ranked, {}, &CandidateFit::cost);
  CauseRanking ranking{.clues = clues.sentences};
  std::vector<CandidateFit>& causes = ranking.causes;
  for (const CandidateFit& fit : ranked) {
    // Beyond this, a cause is hundreds of times less likely than the first.
    const CandidateFit& first = ranked.front();
    if (fit.cost > first.cost + 6 && (causes.size() >= 2 || fit.misfit > first.misfit + 0.3)) break;
    causes.push_back(fit);
  }
  if (causes.size() >= 2) ranking.next_test = discriminating_test(*largest, causes[0].change, causes[1].change);
  return ranking;
}

}  // namespace gradwire
