#include "studies/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/scenario_reader.h"
#include "models/transport/transports.h"
#include "scenario/simulate.h"
#include "sim/memo.h"
#include "studies/variant_layouts.h"

namespace gradwire {
namespace {

// Unequal flows leave no two ranks alike, so a larger job is given the unluckiest connection's flows throughout.
constexpr size_t kMostUnlikeRanks = 64;

bool has_drawn_flow_rates(const Result& result) {
  const ClusterDescription& cluster = result.scenario.cluster;
  return is_kernel_tcp(cluster.spec.transport) && cluster.sockets.flow_rates.empty();
}

size_t ranks_in_step(const Result& result) {
  if (result.has<TrainingResult>()) return result.training().folding.ranks;
  return result.has<TraceResult>() ? result.trace().folding.ranks : 0;
}

bool do_the_same_work(const Scenario& one, const Scenario& other) {
  if (one.workload.index() != other.workload.index()) return false;
  return !one.has<CollectiveWorkload>() ||
         (one.collective().op == other.collective().op && one.collective().sizes == other.collective().sizes);
}

// The other engines take too long for further runs.
bool is_quick(const Scenario& scenario) { return scenario.network.engine == EngineKind::kFlow; }

class Comparer {
 public:
  Comparer(const ComparisonRequest& request, const Workers& workers) : request_(request), workers_(workers) {
    for (const Variant& variant : request.variants) sides_.push_back({variant, *variant.scenario});
  }

  Comparison run();

 private:
  struct Side {
    const Variant& variant;
    Json written;  // On the common layout, once that is chosen.
    Result result;
    // Of a training run, on its own best layout.
    std::optional<Result> own_best;
    Json own_written;
    std::optional<SearchCounts> search;
    std::vector<Result> reseeded;              // Results with the further seeds.
    std::vector<std::vector<Result>> scanned;  // By spread and seed; empty where the spread changes nothing.
  };
  struct Task {
    const Side* side;
    Json written;
    Result* result;
  };

  Result simulate_written(const Json& scenario) const {
    return simulate(read_scenario(scenario), {.network_cost = false, .memo = workers_.memo});
  }
  void run_all(const std::vector<Task>& tasks) const;
  void simulate_on_layout(Side& side, const LayoutChoice& own, const LayoutChoice& common, Warnings& refusals) const;
  ChangedComparison after(WhatIf change) const;
  void simulate_on_layouts();
  void simulate_as_written();
  void settle_scans();
  int64_t seeds_in_scan() const { return assumes_unluckiest_ ? 1 : seeds_; }
  void add_scans(Side& side, std::vector<Task>& tasks) const;
  std::vector<double> scanned_seconds(const Side& side) const;
  SpreadScan spread_scan() const;
  ComparedVariant compared(const Side& side) const;
  Warnings warnings_of_variants() const;

  const ComparisonRequest& request_;
  const Workers& workers_;
  std::vector<Side> sides_;
  int64_t seeds_ = 1;
  std::vector<double> spreads_;
  bool assumes_unluckiest_ = false;
  Warnings warnings_;
};

void Comparer::run_all(const std::vector<Task>& tasks) const {
  const auto run_one = [&](size_t index) {
    const Task& task = tasks[index];
    *task.result = task.side->variant.naming([&] { return simulate_written(task.written); });
  };
  parallel_for(tasks.size(), run_one, workers_);
}

void Comparer::simulate_on_layout(Side& side, const LayoutChoice& own, const LayoutChoice& common,
                                  Warnings& refusals) const {
  const auto simulate_fully = [&](const Json& written) {
    const Scenario scenario = read_scenario(written);
    return simulate(scenario, {.network_cost = is_quick(scenario) && &side == &sides_.front(),
                               .network_error = is_quick(scenario),
                               .memo = workers_.memo});
  };
  side.own_written = with_layout_where_open(side.written, own);
  side.own_best = side.variant.naming([&] { return simulate_fully(side.own_written); });
  if (own != common) {
    try {
      side.result = simulate_fully(with_layout_where_open(side.written, common));
      side.written = with_layout_where_open(side.written, common);
      return;
    } catch (const InputError& error) {
      refusals.push_back(
          {Warning::Code::kAdjusted, fmt::format("{} cannot take the common layout, so it has its own throughout: {}",
                                                 side.variant.name, error.what())});
    }
  }
  side.written = side.own_written;
  side.result = *side.own_best;
}

void Comparer::simulate_on_layouts() {
  const std::vector<ChosenLayout> chosen = best_layouts(request_, workers_);
  std::vector<Warnings> refusals(sides_.size());
  const auto simulate_one = [&](size_t index) {
    simulate_on_layout(sides_[index], chosen[index].choice, chosen.front().choice, refusals[index]);
    sides_[index].search = chosen[index].counts;
    append(sides_[index].own_best->warnings, caveats_of(chosen[index].counts));
  };
  parallel_for(sides_.size(), simulate_one, workers_);
  for (const Warnings& refusal : refusals) append(warnings_, refusal);
}

ChangedComparison Comparer::after(WhatIf change) const {
  std::vector<std::optional<double>> times(sides_.size());
  const auto simulate_one = [&](size_t index) {
    const Side& side = sides_[index];
    const Scenario& scenario = side.own_best->scenario;
    if (!applies_to(change, scenario)) {
      // Variants without TCP are the yardstick for slower TCP. Every other change must reach all.
      if (change == WhatIf::kSlowerTcp) times[index] = work_seconds(*side.own_best);
      return;
    }
    try {
      times[index] = work_seconds(simulate_written(with_change(change, side.own_written, scenario)));
    } catch (const InputError&) {
      times[index].reset();
    }
  };
  parallel_for(sides_.size(), simulate_one, workers_);
  ChangedComparison changed{change};
  for (const std::optional<double>& time : times)
    changed.speedups.push_back(time && times.front() ? std::optional(*times.front() / *time) : std::nullopt);
  return changed;
}

void Comparer::simulate_as_written() {
  std::vector<Task> tasks;
  tasks.reserve(sides_.size());
  for (Side& side : sides_) tasks.push_back({&side, side.written, &side.result});
  run_all(tasks);
}

void Comparer::settle_scans() {
  const Result& first = sides_.front().result;
  assumes_unluckiest_ = is_quick(first.scenario) && ranks_in_step(first) > kMostUnlikeRanks;
  seeds_ = request_.seeds.value_or(is_quick(first.scenario) ? 3 : 1);
  if (std::ranges::none_of(sides_, has_drawn_flow_rates, &Side::result)) {
    if (request_.spreads && !request_.spreads->empty())
      warnings_.push_back({Warning::Code::kNoEffect, "spreads has no effect: no variant has sockets with drawn rates"});
  } else if (request_.spreads) {
    spreads_.assign(request_.spreads->begin(), request_.spreads->end());
  } else if (is_quick(first.scenario)) {
    spreads_ = assumes_unluckiest_ ? std::vector{0.0, 0.25, 0.5} : std::vector{0.0, 0.1, 0.2, 0.3, 0.4, 0.5};
  } else {
    warnings_.push_back(
        {Warning::Code::kIncomplete,
         "cluster.socket.flow_spread has no public source and may change the ranking, but varying it would take long "
         "on this engine; ask for it with --spreads 0,0.25,0.5"});
  }
}

// A seed also scatters a placement, which reading does, so these changes are made to what is written.
void Comparer::add_scans(Side& side, std::vector<Task>& tasks) const {
  const Scenario& scenario = side.result.scenario;
  const auto add = [&](Json written, int64_t offset, Result& result) {
    written["seed"] = scenario.network.seed + offset;
    if (side.result.has<CollectiveResult>())
      written["collective"]["sizes"] = side.result.collective().largest().size.count();
    tasks.push_back({&side, std::move(written), &result});
  };
  side.reseeded.resize(seeds_ - 1);
  for (int64_t seed = 1; seed < seeds_; ++seed) add(side.written, seed, side.reseeded[seed - 1]);
  side.scanned.resize(spreads_.size());
  for (size_t spread = 0; spread < spreads_.size() && has_drawn_flow_rates(side.result); ++spread) {
    if (spreads_[spread] == 0 && scenario.cluster.sockets.flow_spread == 0) continue;
    Json written = side.written;
    written["cluster"]["socket"]["flow_spread"] = spreads_[spread];
    if (assumes_unluckiest_) written["cluster"]["socket"]["unluckiest"] = true;
    side.scanned[spread].resize(seeds_in_scan());
    for (int64_t seed = 0; seed < seeds_in_scan(); ++seed) add(written, seed, side.scanned[spread][seed]);
  }
}

// By spread: the mean of work_seconds over the scan's seeds.
std::vector<double> Comparer::scanned_seconds(const Side& side) const {
  std::vector<double> means;
  for (const std::vector<Result>& varied : side.scanned) {
    double sum = 0;
    for (int64_t seed = 0; seed < seeds_in_scan(); ++seed) {
      const Result& unvaried = seed == 0 ? side.result : side.reseeded[seed - 1];
      sum += work_seconds(varied.empty() ? unvaried : varied[seed]);
    }
    means.push_back(sum / static_cast<double>(seeds_in_scan()));
  }
  return means;
}

SpreadScan Comparer::spread_scan() const {
  std::vector<std::vector<double>> times;
  times.reserve(sides_.size());
  for (const Side& side : sides_) times.push_back(scanned_seconds(side));
  SpreadScan scan{.seeds = seeds_in_scan(), .unluckiest = assumes_unluckiest_, .flips = find_flips(spreads_, times)};
  for (size_t spread = 0; spread < spreads_.size(); ++spread) {
    SpreadScan::Point& point = scan.points.emplace_back(SpreadScan::Point{spreads_[spread]});
    for (size_t index = 0; index < sides_.size(); ++index) {
      const Result& result = sides_[index].result;
      point.time_s.push_back(headline_seconds(result) * times[index][spread] / work_seconds(result));
      point.speedup.push_back(times.front()[spread] / times[index][spread]);
    }
  }
  return scan;
}

ComparedVariant Comparer::compared(const Side& side) const {
  const Result& baseline = sides_.front().result;
  ComparedVariant variant{side.variant, side.result, figures_against(side.result, baseline)};
  Range& range = variant.time_range_s = {variant.figures.time_s, variant.figures.time_s};
  for (const Result& result : side.reseeded)
    range = {std::min(range.low, headline_seconds(result)), std::max(range.high, headline_seconds(result))};
  variant.search = side.search;
  if (side.own_best) variant.own_layout = figures_against(*side.own_best, baseline);
  if (!baseline.has<CollectiveResult>()) return variant;
  for (size_t index = 0; index < baseline.collective().points.size(); ++index) {
    variant.speedups.push_back(in_microseconds(baseline.collective().points[index].time) /
                               std::max(1e-6, in_microseconds(side.result.collective().points[index].time)));
  }
  return variant;
}

// Each warning once, with the variants that it is about.
Warnings Comparer::warnings_of_variants() const {
  std::vector<Warnings> by_side;
  Warnings distinct;
  for (const Side& side : sides_) {
    Warnings& own = by_side.emplace_back(side.result.warnings);
    if (side.own_best) append(own, side.own_best->warnings);
    for (const Warning& warning : own) {
      // A comparison shows no prediction interval.
      if (warning.code != Warning::Code::kWidenedInterval && std::ranges::count(distinct, warning) == 0)
        distinct.push_back(warning);
    }
  }
  for (Warning& warning : distinct) {
    std::vector<std::string> names;
    for (size_t index = 0; index < sides_.size(); ++index) {
      if (std::ranges::count(by_side[index], warning) > 0) names.push_back(sides_[index].variant.name);
    }
    if (names.size() < sides_.size()) warning = warning.about(fmt::format("{}", fmt::join(names, ", ")));
  }
  return distinct;
}

Comparison Comparer::run() {
  if (std::ranges::all_of(sides_, [](const Side& side) { return side.written.contains("training"); })) {
    simulate_on_layouts();
  } else {
    simulate_as_written();
  }
  for (const Side& side : sides_) {
    if (do_the_same_work(side.result.scenario, sides_.front().result.scenario)) continue;
    throw InputError(
        InputError::Parts{.advice = "its workload or its sizes are not the first variant's; set them in the scenario",
                          .origin = "variant " + side.variant.name});
  }
  settle_scans();
  std::vector<Task> scans;
  for (Side& side : sides_) add_scans(side, scans);
  run_all(scans);

  Comparison comparison{.seeds = seeds_, .warnings = warnings_};
  for (const Side& side : sides_) comparison.variants.push_back(compared(side));
  if (!spreads_.empty()) comparison.spread_scan = spread_scan();
  for (const WhatIf change : kWhatIfs) {
    const auto applies = [&](const Side& side) { return side.own_best && applies_to(change, side.own_best->scenario); };
    if (!request_.asks_what_if || !is_quick(sides_.front().result.scenario) || std::ranges::none_of(sides_, applies))
      continue;
    if (ChangedComparison changed = after(change); changed.speedups.front())
      comparison.what_ifs.push_back(std::move(changed));
  }
  const auto stays_inside = [](const ComparedVariant& variant) { return variant.figures.fabric_bytes == 0.0; };
  if (std::ranges::all_of(comparison.variants, stays_inside)) {
    comparison.warnings.push_back(
        {Warning::Code::kNoEffect,
         "nothing crosses the network, so it cannot matter; use more nodes, as with --nodes 8"});
  }
  append(comparison.warnings, warnings_of_variants());
  return comparison;
}

}  // namespace

Comparison compare(const ComparisonRequest& request, const Workers& workers) {
  Memo memo;
  return Comparer(request, workers.sharing(memo)).run();
}

}  // namespace gradwire
