#include "studies/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "scenario/cluster_reader.h"
#include "scenario/simulate.h"
#include "sim/error.h"
#include "studies/layout_search.h"
#include "studies/variants.h"

namespace gradwire {
namespace {

// Variants that differ by less than this are not ranked against each other.
constexpr double kTiedShare = 0.005;
// Unequal flows leave no two ranks alike, so a larger job is given the unluckiest connection's flows throughout.
constexpr int kMostUnlikeRanks = 64;

const Json& largest_point(const Json& result) {
  const Json& points = result["collective"]["points"];
  return *std::ranges::max_element(points, {}, [](const Json& point) { return point["bytes"].get<int64_t>(); });
}

std::string workload_of(const Json& result) {
  for (const char* key : {"training", "trace", "jobs"}) {
    if (result.contains(key)) return key;
  }
  return "collective";
}

// A step, the largest size of a collective, or the longest of several jobs.
double headline_seconds(const Json& result) {
  const std::string workload = workload_of(result);
  if (workload == "collective") return largest_point(result)["time_us"].get<double>() / 1e6;
  if (workload != "jobs") return result[workload]["step_s"];
  double longest = 0;
  for (const Json& job : result["jobs"]) longest = std::max(longest, job["shared_s"].get<double>());
  return longest;
}

// Seconds for a given amount of work: layouts may differ in their batch.
double pace_of(const Json& result) {
  if (result.contains("training")) return 1 / result["training"]["tokens_per_s"].get<double>();
  return std::max(1e-12, headline_seconds(result));
}

bool runs_on_sockets(const Json& result) {
  const Json& cluster = result["scenario"]["cluster"];
  return (cluster["transport"] == "socket" || cluster["transport"] == "fast-socket") &&
         !cluster["socket"].contains("flow_rates");
}

struct Rent {
  double nodes = 0;
  double per_hour = 0;
};

// Nothing an hour where no price is known.
Rent rent_of(const Json& result) {
  if (result.contains("training") && result["training"].contains("pricing")) {
    const Json& pricing = result["training"]["pricing"];
    return {pricing["nodes"], pricing["usd_per_hour"][pricing["basis"].get<std::string>()]};
  }
  const Json& cluster = result["scenario"]["cluster"];
  Rent rent;
  for (const Json& group : cluster.contains("groups") ? cluster["groups"] : Json::array({cluster})) {
    rent.nodes += group["nodes"].get<double>();
    rent.per_hour += group["nodes"].get<double>() * group.value("price_per_node_hour", 0.0);
  }
  return rent;
}

Json layout_keys_of(const Json& result) {
  Json keys;
  const Json& training = result["scenario"]["training"];
  for (const char* key : {"global_batch", "micro_batch", "tp", "pp", "vpp", "cp", "ep", "sharding", "shard_group",
                          "recompute", "sequence_parallel"}) {
    if (training.contains(key)) keys[key] = training[key];
  }
  return keys;
}

Json figures_against(const Json& result, const Json& baseline) {
  const double speedup = pace_of(baseline) / pace_of(result);
  Json figures{{"time_s", headline_seconds(result)}, {"speedup", speedup}};
  const Json& own = result.contains("collective") ? largest_point(result) : result[workload_of(result)];
  for (const char* key : {"fabric_bytes", "days", "cost_usd", "fits"}) {
    if (own.contains(key)) figures[key] = own[key];
  }
  // At this much more for each node and hour than the baseline's price, the same work costs the same.
  const Rent base = rent_of(baseline);
  const double premium = speedup * base.nodes / rent_of(result).nodes - 1;
  figures["break_even_premium"] = premium;
  if (base.per_hour > 0) figures["break_even_usd_per_node_hour"] = premium * base.per_hour / base.nodes;
  if (!result.contains("training")) return figures;
  figures["layout"] = layout_keys_of(result);
  figures["layout"]["dp"] = own["layout"]["dp"];
  return figures;
}

Json with_layout_keys(Json scenario, const Json& keys) {
  for (const auto& [key, value] : keys.items()) {
    if (scenario["training"][key].is_null()) scenario["training"][key] = value;
  }
  return scenario;
}

// Of two training results: one that fits beats one that does not.
bool is_better_layout(const Json& result, const Json& other) {
  return std::pair(result["training"]["fits"] != true, pace_of(result)) <
         std::pair(other["training"]["fits"] != true, pace_of(other));
}

class Comparison {
 public:
  Comparison(const Json& request, const Workers& workers);

  Json run();

 private:
  struct Side {
    Variant variant;
    Json scenario;  // On the common layout, once that is chosen.
    Json result;
    Json own_best;                           // A training result on its own best layout.
    std::vector<Json> reseeded;              // Results with the further seeds.
    std::vector<std::vector<Json>> scanned;  // By spread and seed; empty where the spread changes nothing.
  };
  struct Task {
    const Side* side;
    Json scenario;
    Json* result;
  };

  template <class Work>
  static auto naming(const Side& side, Work work) {
    try {
      return work();
    } catch (const InputError& error) {
      throw InputError(fmt::format("variant {}: {}", side.variant.name, error.what()));
    }
  }
  void run_all(const std::vector<Task>& tasks) const;
  Json best_layout(const Side& side) const;
  void simulate_on_layouts();
  void settle_scans();
  int64_t seeds_in_scan() const { return assumes_worst_ ? 1 : seeds_; }
  void simulate_scans();
  double pace_at(const Side& side, size_t spread) const;
  Json flips() const;
  Json spread_report() const;
  Json side_report(const Side& side) const;
  Json all_warnings() const;

  const Workers& workers_;
  std::vector<Side> sides_;
  int64_t seeds_ = 0;
  std::optional<std::set<double>> given_spreads_;
  std::vector<double> spreads_;
  bool assumes_worst_ = false;
  std::optional<size_t> simulations_;
  std::vector<std::string> warnings_;
};

Comparison::Comparison(const Json& request, const Workers& workers) : workers_(workers) {
  Fields fields(request, "");
  if (!fields.is_object("scenario")) fields.fail("scenario", "give the scenario that the variants change");
  Json scenario = fields.raw("scenario");
  if (scenario.contains("cluster") && scenario["cluster"].is_string())
    scenario["cluster"] = cluster_object(scenario["cluster"]);
  for (const Variant& variant : read_variants(fields, scenario)) {
    Side& side = sides_.emplace_back(Side{variant});
    side.scenario = naming(side, [&] { return variant.applied_to(scenario); });
  }
  if (fields.has("seeds")) seeds_ = fields.integer("seeds", {1, 1000});
  if (fields.has("spreads")) {
    Fields& list = fields.list("spreads");
    std::set<double> spreads;
    for (const std::string& index : list.keys()) spreads.insert(list.number(index, {0, 2}));
    if (spreads.size() > 100) fields.fail("spreads", "list at most 100");
    given_spreads_ = spreads;
  }
  if (fields.has("simulations")) simulations_ = fields.integer("simulations", {1, 1e4});
  fields.finish();
}

void Comparison::run_all(const std::vector<Task>& tasks) const {
  const auto run_one = [&](size_t index) {
    const Task& task = tasks[index];
    *task.result = naming(*task.side, [&] { return simulate(task.scenario, {.network_cost = false}); });
  };
  parallel_for(tasks.size(), run_one, workers_);
}

Json Comparison::best_layout(const Side& side) const {
  // A further variant has the common layout to fall back on, so it tries only the most promising.
  const size_t usual = usual_simulations(Fields(side.scenario["training"], "training").integer("gpus", {1, 1e9}, 1));
  const auto search = [&](const Json& scenario) {
    return Json(
        search_layouts(scenario, 1, simulations_.value_or(std::max<size_t>(2, usual / 8)), workers_)["results"][0]);
  };
  Json best = &side == &sides_.front() && !simulations_
                  ? simulate(with_best_layout(side.scenario, workers_), {.network_cost = false})
                  : search(side.scenario);
  // A search leaves out unsharded layouts, which never win unless a switch serves their all-reduce.
  const bool may_gain = best["scenario"]["cluster"]["aggregation"] != "none" &&
                        best["scenario"]["training"]["sharding"] != "none" &&
                        side.scenario["training"].value("sharding", Json()).is_null();
  if (!may_gain) return best;
  const Json unsharded = search(with_layout_keys(side.scenario, {{"sharding", "none"}}));
  return is_better_layout(unsharded, best) ? unsharded : best;
}

void Comparison::simulate_on_layouts() {
  for (Side& side : sides_) side.own_best = naming(side, [&] { return best_layout(side); });
  const Json common = layout_keys_of(sides_.front().own_best);
  std::vector<std::string> refusals(sides_.size());
  const auto simulate_one = [&](size_t index) {
    Side& side = sides_[index];
    side.result = side.own_best;
    Json keys = layout_keys_of(side.own_best);
    try {
      if (keys != common) side.result = simulate(with_layout_keys(side.scenario, common), {.network_cost = false});
      keys = common;
    } catch (const InputError& error) {
      refusals[index] = fmt::format("{} cannot take the common layout, so it has its own throughout: {}",
                                    side.variant.name, error.what());
    }
    side.scenario = with_layout_keys(side.scenario, keys);
    if (!is_better_layout(side.own_best, side.result)) side.own_best = side.result;
  };
  parallel_for(sides_.size(), simulate_one, workers_);
  std::ranges::copy_if(refusals, std::back_inserter(warnings_), [](const std::string& text) { return !text.empty(); });
}

void Comparison::settle_scans() {
  const Json& first = sides_.front().result;
  const bool is_quick = first["scenario"]["engine"] == "flow";
  assumes_worst_ = is_quick && first.contains("folding") && first["folding"]["ranks"] > kMostUnlikeRanks;
  if (seeds_ == 0) seeds_ = is_quick ? 3 : 1;
  if (std::ranges::none_of(sides_, runs_on_sockets, &Side::result)) {
    if (given_spreads_) warnings_.emplace_back("spreads has no effect: no variant has sockets with drawn rates");
  } else if (given_spreads_) {
    spreads_.assign(given_spreads_->begin(), given_spreads_->end());
  } else if (is_quick) {
    spreads_ = assumes_worst_ ? std::vector{0.0, 0.25, 0.5} : std::vector{0.0, 0.1, 0.2, 0.3, 0.4, 0.5};
  } else {
    warnings_.emplace_back(
        "cluster.socket.flow_spread has no public source and may change the ranking, but varying it would take long "
        "on this engine; ask for it with --spreads 0,0.25,0.5");
  }
}

void Comparison::simulate_scans() {
  std::vector<Task> tasks;
  for (Side& side : sides_) {
    const Json& resolved = side.result["scenario"];
    const auto add = [&](Json scenario, int64_t offset, Json& result) {
      scenario["seed"] = resolved["seed"].get<int64_t>() + offset;
      if (scenario.contains("collective"))
        scenario["collective"]["sizes"] = Json::array({largest_point(side.result)["bytes"]});
      tasks.push_back({&side, std::move(scenario), &result});
    };
    side.reseeded.resize(seeds_ - 1);
    for (int64_t seed = 1; seed < seeds_; ++seed) add(side.scenario, seed, side.reseeded[seed - 1]);
    side.scanned.resize(spreads_.size());
    for (size_t spread = 0; spread < spreads_.size() && runs_on_sockets(side.result); ++spread) {
      if (spreads_[spread] == 0 && resolved["cluster"]["socket"]["flow_spread"] == 0) continue;
      Json scenario = side.scenario;
      scenario["cluster"]["socket"]["flow_spread"] = spreads_[spread];
      if (assumes_worst_) scenario["cluster"]["socket"]["unluckiest"] = true;
      side.scanned[spread].resize(seeds_in_scan());
      for (int64_t seed = 0; seed < seeds_in_scan(); ++seed) add(scenario, seed, side.scanned[spread][seed]);
    }
  }
  run_all(tasks);
}

// The mean over the scan's seeds.
double Comparison::pace_at(const Side& side, size_t spread) const {
  double sum = 0;
  for (int64_t seed = 0; seed < seeds_in_scan(); ++seed) {
    const Json& unvaried = seed == 0 ? side.result : side.reseeded[seed - 1];
    sum += pace_of(side.scanned[spread].empty() ? unvaried : side.scanned[spread][seed]);
  }
  return sum / static_cast<double>(seeds_in_scan());
}

// Where a variant that was clearly ahead of another falls clearly behind it.
Json Comparison::flips() const {
  Json found = Json::array();
  for (const Side& leader : sides_) {
    for (const Side& rival : sides_) {
      const auto lead_at = [&](size_t spread) { return pace_at(rival, spread) / pace_at(leader, spread) - 1; };
      size_t last_ahead = spreads_.size();
      for (size_t spread = 0; spread < spreads_.size(); ++spread) {
        if (lead_at(spread) > kTiedShare) last_ahead = spread;
        if (lead_at(spread) >= -kTiedShare || last_ahead == spreads_.size()) continue;
        const double share = lead_at(last_ahead) / (lead_at(last_ahead) - lead_at(spread));
        found.push_back({{"flow_spread", std::lerp(spreads_[last_ahead], spreads_[spread], share)},
                         {"faster_below", leader.variant.name},
                         {"faster_above", rival.variant.name}});
        last_ahead = spreads_.size();
      }
    }
  }
  return found;
}

Json Comparison::spread_report() const {
  Json points = Json::array();
  for (size_t spread = 0; spread < spreads_.size(); ++spread) {
    Json point{{"flow_spread", spreads_[spread]}};
    for (const Side& side : sides_) {
      point["time_s"][side.variant.name] = headline_seconds(side.result) * pace_at(side, spread) / pace_of(side.result);
      point["speedup"][side.variant.name] = pace_at(sides_.front(), spread) / pace_at(side, spread);
    }
    points.push_back(std::move(point));
  }
  return {
      {"seeds", seeds_in_scan()}, {"unluckiest", assumes_worst_}, {"points", std::move(points)}, {"flips", flips()}};
}

Json Comparison::side_report(const Side& side) const {
  const Json& baseline = sides_.front().result;
  Json report{{"name", side.variant.name}, {"changes", side.variant.changes}};
  report.update(figures_against(side.result, baseline));
  double low = report["time_s"];
  double high = low;
  for (const Json& result : side.reseeded) {
    low = std::min(low, headline_seconds(result));
    high = std::max(high, headline_seconds(result));
  }
  report["time_range_s"] = {low, high};
  if (!side.own_best.is_null()) report["own_layout"] = figures_against(side.own_best, baseline);
  if (side.result.contains("collective")) {
    report["points"] = side.result["collective"]["points"];
    for (size_t index = 0; index < report["points"].size(); ++index) {
      const double base = baseline["collective"]["points"][index]["time_us"];
      report["points"][index]["speedup"] = base / std::max(1e-6, report["points"][index]["time_us"].get<double>());
    }
  }
  report["scenario"] = side.result["scenario"];
  return report;
}

// Each warning once, with the variants that it is about.
Json Comparison::all_warnings() const {
  Json about = Json::object();
  for (const Side& side : sides_) {
    for (const Json* result : {&side.result, &side.own_best}) {
      if (result->is_null()) continue;
      for (const Json& warning : (*result)["warnings"]) {
        const std::string text = warning;
        // A comparison shows no prediction interval.
        if (text.find("80% interval") == std::string::npos) about[text][side.variant.name] = true;
      }
    }
  }
  Json warnings = warnings_;
  for (const auto& [warning, sides] : about.items()) {
    std::vector<std::string> names;
    for (const auto& side : sides.items()) names.push_back(side.key());
    warnings.push_back(names.size() == sides_.size() ? warning
                                                     : fmt::format("{}: {}", fmt::join(names, ", "), warning));
  }
  return warnings;
}

Json Comparison::run() {
  if (std::ranges::all_of(sides_, [](const Side& side) { return side.scenario.contains("training"); })) {
    simulate_on_layouts();
  } else {
    std::vector<Task> tasks;
    tasks.reserve(sides_.size());
    for (Side& side : sides_) tasks.push_back({&side, side.scenario, &side.result});
    run_all(tasks);
  }
  const Json& first = sides_.front().result;
  const auto work_of = [](const Json& result) {
    if (!result.contains("collective")) return Json(workload_of(result));
    return Json::array({result["scenario"]["collective"]["op"], result["scenario"]["collective"]["sizes"]});
  };
  for (const Side& side : sides_) {
    if (work_of(side.result) == work_of(first)) continue;
    throw InputError(
        fmt::format("variant {}: its workload or its sizes are not the first variant's; set them in the scenario",
                    side.variant.name));
  }
  settle_scans();
  simulate_scans();

  Json result{{"workload", workload_of(first)}, {"baseline", sides_.front().variant.name}, {"seeds", seeds_}};
  for (const Side& side : sides_) result["variants"].push_back(side_report(side));
  if (!spreads_.empty()) result["flow_spread"] = spread_report();
  const auto stays_inside = [](const Json& variant) { return variant.value("fabric_bytes", 1.0) == 0; };
  if (std::ranges::all_of(result["variants"], stays_inside))
    warnings_.emplace_back("nothing crosses the network, so it cannot matter; use more nodes, as with --nodes 8");
  result["warnings"] = all_warnings();
  return result;
}

}  // namespace

Json compare(const Json& request, const Workers& workers) { return Comparison(request, workers).run(); }

}  // namespace gradwire
