#include "scenario/budget.h"

#include <algorithm>
#include <boost/math/distributions/normal.hpp>
#include <cmath>

namespace gradwire {
namespace {

constexpr double kTopOfInterval = 0.9;  // Where an 80% interval ends.
constexpr double kSparesSuffice = 0.9;
constexpr double kLeastUsefulGoodput = 0.01;

// The user's own failures are taken as certain. Otherwise there is a usual case, and a good and a bad one from the ends
// of the published ranges.
struct Goodputs {
  double usual;
  Range range;
  double node_mtbf_days;
};

Goodputs goodputs_of(const TrainingRun& run, const RunTerms& terms, int nodes, const Constants& constants) {
  if (terms.failures)
    return {terms.goodput(),
            {terms.goodput(), terms.goodput()},
            terms.failures->mean_time_between * nodes / kSecondsPerDay};
  const double checkpoint = checkpoint_seconds(run, nodes, constants.rate("operations.node_storage_rate"));
  const auto goodput = [&](double mtbf_days, double restart_minutes) {
    const Failures failures{mtbf_days * kSecondsPerDay / nodes, restart_minutes * 60, checkpoint};
    return failures.goodput(failures.best_interval());
  };
  const double mtbf = constants.number("operations.node_mtbf");
  const double restart = constants.number("operations.restart");
  const Constant& mtbfs = constants.at("operations.node_mtbf");
  const Constant& restarts = constants.at("operations.restart");
  return {goodput(mtbf, restart),
          {goodput(std::min(mtbf, mtbfs.low), std::max(restart, restarts.high)),
           goodput(std::max(mtbf, mtbfs.high), std::min(restart, restarts.low))},
          mtbf};
}

// The number of nodes under repair is Poisson, with this mean. These spares cover it nine tenths of the time.
int spares_for(double mean_out) {
  int spares = 0;
  double log_chance = -mean_out;
  double covered = std::exp(log_chance);
  while (covered < kSparesSuffice) {
    log_chance += std::log(mean_out / ++spares);
    covered += std::exp(log_chance);
  }
  return spares;
}

}  // namespace

// Days are taken as log-normal, with one deviation below the median and another above.
double Budget::chance_within(double most_days) const {
  const double end = most_days >= days ? days_range.high : days_range.low;
  const boost::math::normal standard;
  const double deviation = std::max(1e-9, std::abs(std::log(end / days)) / quantile(standard, kTopOfInterval));
  return cdf(standard, std::log(most_days / days) / deviation);
}

TrainingRun with_ordinary_software(TrainingRun run) {
  Software& software = run.software;
  software.overlap_tensor = std::min(software.overlap_tensor, TensorOverlap::kBackward);
  // Full sharding prefetches unless it is told not to; a distributed optimizer has to be asked.
  software.overlap_parameters = software.overlap_parameters && run.shards_parameters();
  return run;
}

std::optional<Budget> budget_for(const SteadyRun& steady, const TrainingRun& run, const RunTerms& terms,
                                 const std::optional<HourlyPrices>& prices, const Constants& constants) {
  const Goodputs goodputs = goodputs_of(run, terms, steady.nodes, constants);
  if (!(goodputs.range.low > kLeastUsefulGoodput)) return {};
  Budget budget{.step_s = std::max(steady.step_s, steady.ordinary_step_s),
                .goodput = goodputs.usual,
                .node_mtbf_days = goodputs.node_mtbf_days};
  budget.days = steady.steps * budget.step_s / kSecondsPerDay / budget.goodput;
  // The model's error, the failures and the software are independent, so their logarithms add in quadrature. Tuning can
  // only shorten the run.
  const double down =
      std::hypot(std::log(steady.step_range_s.low / steady.step_s), std::log(goodputs.range.high / goodputs.usual),
                 std::log(budget.step_s / steady.step_s));
  const double up =
      std::hypot(std::log(steady.step_range_s.high / steady.step_s), std::log(goodputs.range.low / goodputs.usual));
  budget.days_range = {budget.days * std::exp(-down), budget.days * std::exp(up)};

  // The price of owning has its own share for spares.
  if (!prices || prices->chosen.basis != PriceBasis::kOwned) {
    const double mean_out = steady.nodes * constants.number("operations.repair") / goodputs.node_mtbf_days;
    budget.spare_nodes = spares_for(std::min<double>(mean_out, steady.nodes));
  }
  if (prices)
    budget.dollars = dollars_over(budget.days, prices->chosen.dollars * (1 + 1.0 * budget.spare_nodes / steady.nodes));
  return budget;
}

}  // namespace gradwire
