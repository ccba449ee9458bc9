#include "studies/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "scenario/cluster_reader.h"
#include "sim/error.h"
#include "studies/launch_settings.h"
#include "studies/layout_search.h"

namespace gradwire {
namespace {

enum class Objective { kDollars, kDays };

constexpr std::array kUsualPlanSizes{8, 64, 256, 1024, 4096};
constexpr size_t kSimulationsForOneSite = 96;

// A cluster at one size.
struct PlanSite {
  std::string name;
  int64_t gpus;
  Json scenario;
};

// Keys that the scenario's own cluster has beside `from`, such as a price or a transport, apply to every candidate.
std::vector<Json> candidate_clusters(Fields& request, const Json& scenario) {
  const Json base = cluster_object(scenario.value("cluster", Json::object()));
  if (!request.has("clusters")) return {base};
  std::vector<Json> clusters;
  Fields& list = request.list("clusters");
  for (const std::string& index : list.keys()) {
    const Json given = cluster_object(list.raw(index));
    if (!given.is_object()) list.fail(index, "use a preset's name, a cluster file's path or a cluster object");
    merge_into(clusters.emplace_back(base), given);
  }
  if (clusters.empty()) request.fail("clusters", "list at least one, or leave this out");
  return clusters;
}

std::vector<int64_t> candidate_sizes(Fields& request, const Json& scenario, const Json& cluster) {
  int64_t available = 0;
  for (const NodeGroup& group : cluster_spec_of(cluster).groups) available += int64_t{group.count} * group.node.gpus;
  std::set<int64_t> sizes;
  Fields& list = request.list("gpus");
  for (const std::string& index : list.keys()) sizes.insert(list.integer(index, {1, kMostGpus}));
  if (!sizes.empty()) return {sizes.begin(), sizes.end()};
  Fields training(scenario["training"], "training");
  if (training.has("gpus")) return {training.integer("gpus", {1, kMostGpus})};
  // A cluster that says how large it is keeps its size when more GPUs are wanted.
  if (cluster_spec_of(cluster, kMostGpus / 2).groups.front().count == cluster_spec_of(cluster).groups.front().count)
    return {available};
  return {kUsualPlanSizes.begin(), kUsualPlanSizes.end()};
}

std::vector<PlanSite> plan_sites(Fields& request) {
  const Json& scenario = request.raw("scenario");
  if (!scenario.is_object() || !Fields(scenario, "").is_object("training"))
    throw InputError("a plan needs a scenario with \"training\"");
  std::vector<PlanSite> sites;
  int number = 0;
  for (const Json& cluster : candidate_clusters(request, scenario)) {
    const std::vector<int64_t> sizes = candidate_sizes(request, scenario, cluster);
    ++number;
    std::string name = cluster.contains("from") && cluster["from"].is_string() ? cluster["from"].get<std::string>()
                       : cluster.contains("groups")                            ? "mixed"
                                                                               : "custom";
    if (std::ranges::find(sites, name, &PlanSite::name) != sites.end()) name += fmt::format(" #{}", number);
    for (const int64_t gpus : sizes) {
      PlanSite& site = sites.emplace_back(PlanSite{name, gpus, scenario});
      site.scenario["cluster"] = cluster;
      site.scenario["training"]["gpus"] = gpus;
    }
  }
  return sites;
}

double figure_or_endless(const Json& option, const char* key) { return option.value(key, kUnlimited); }

class Planner {
 public:
  explicit Planner(const Json& request) {
    Fields fields(request, "");
    sites_ = plan_sites(fields);
    if (fields.has("objective")) objective_ = fields.choice<Objective>("objective", {"dollars", "days"});
    if (fields.raw("deadline").is_number()) fields.fail("deadline", "add a unit, as in 30days");
    if (fields.has("deadline")) most_days_ = fields.seconds("deadline", {1, 1e12}) / 86400;
    if (fields.has("budget")) most_dollars_ = fields.number("budget", {0.01, 1e15});
    top_ = fields.integer("top", {1, 1000}, sites_.size() == 1 ? 5 : 1);
    if (fields.has("simulations")) simulations_ = fields.integer("simulations", {1, 1e6});
    fields.finish();
    const bool needs_tokens = objective_ == Objective::kDollars || has_limits();
    if (needs_tokens && !Fields(request["scenario"]["training"], "").has("tokens")) {
      throw InputError("training.tokens: missing; a deadline, a budget or a ranking by dollars needs it, such as 300B");
    }
  }

  Json run(const Workers& workers) {
    for (size_t index = 0; index < sites_.size(); ++index) {
      const auto report = [&](size_t done, size_t total) {
        if (!workers.on_progress) return;
        const bool is_alone = sites_.size() == 1;
        workers.on_progress(is_alone ? done : index, is_alone ? total : sites_.size());
      };
      search(sites_[index], {workers.threads, report});
    }
    if (errors_ == sites_.size()) throw InputError(dropped_[0]["reason"].get<std::string>());
    rank();

    Json result{{"objective", objective_ == Objective::kDollars ? "dollars" : "days"}, {"best", nullptr}};
    if (!options_.empty() && options_.front()["within_limits"] == true) {
      result["best"] = options_.front();
      for (const Json& warning : options_.front()["warnings"]) warnings_.push_back(warning);
    } else {
      warnings_.emplace_back(options_.empty() ? "no layout fits in memory; try more GPUs"
                                              : "no option meets the deadline and the budget");
    }
    result.update({{"options", options_}, {"dropped", dropped_}, {"search", counts_}, {"warnings", warnings_}});
    return result;
  }

 private:
  bool has_limits() const { return most_days_ < kUnlimited || most_dollars_ < kUnlimited; }

  void drop(const PlanSite& site, const std::string& reason) {
    dropped_.push_back({{"cluster", site.name}, {"gpus", site.gpus}, {"reason", reason}});
  }

  void search(const PlanSite& site, const Workers& workers) {
    const size_t usual = sites_.size() == 1 ? kSimulationsForOneSite : usual_simulations(site.gpus);
    Json found;
    try {
      found = search_layouts(site.scenario, top_, simulations_.value_or(std::max(top_, usual)), workers);
    } catch (const InputError& error) {
      ++errors_;
      return drop(site, error.what());
    }
    for (const char* count : {"candidates", "fitting", "simulated"})
      counts_[count] = counts_.value(count, 0) + found[count].get<int>();
    counts_["is_exhaustive"] = counts_.value("is_exhaustive", true) && found["is_exhaustive"] == true;
    for (const Json& result : found["results"]) {
      const Json& training = result["training"];
      if (training["fits"] == true) {
        options_.push_back(option_of(site, result));
      } else {
        drop(site, "no layout fits; the smallest needs " +
                       to_string(Bytes(training["peak_memory_bytes"].get<int64_t>())) + " a GPU");
      }
    }
  }

  Json option_of(const PlanSite& site, const Json& result) const {
    const Json& training = result["training"];
    Json option{{"cluster", site.name}, {"gpus", site.gpus}, {"layout", result["layout_keys"]}};
    option["layout"]["dp"] = training["layout"]["dp"];
    for (const char* key : {"step_s", "step_range_s", "tokens_per_s", "mfu", "peak_memory_bytes", "days", "cost_usd"}) {
      if (training.contains(key)) option[key] = training[key];
    }
    option["within_limits"] =
        figure_or_endless(option, "days") <= most_days_ && figure_or_endless(option, "cost_usd") <= most_dollars_;
    option["on_frontier"] = false;
    option["launch"] = launch_settings(result);
    option["scenario"] = site.scenario;
    option["scenario"]["training"].update(result["layout_keys"]);
    option["warnings"] = result["warnings"];
    return option;
  }

  void rank() {
    const auto is_priced = [](const Json& option) { return option.contains("cost_usd"); };
    const bool has_prices = std::ranges::any_of(options_, is_priced);
    const bool wants_prices = objective_ == Objective::kDollars || most_dollars_ < kUnlimited;
    if (wants_prices && !has_prices && !options_.empty()) {
      throw InputError("cluster.price_per_node_hour: missing; a budget or a ranking by dollars needs it (--price)");
    }
    if (has_prices && !std::ranges::all_of(options_, is_priced)) {
      warnings_.emplace_back("clusters without a price come last by dollars, and meet no budget");
    }
    // With only a budget, the question is how soon it can be done.
    const bool is_race = most_dollars_ < kUnlimited && most_days_ == kUnlimited;
    if (!objective_) objective_ = has_prices && !is_race ? Objective::kDollars : Objective::kDays;

    std::ranges::stable_sort(options_, {}, [](const Json& option) {
      return std::pair(-option["tokens_per_s"].get<double>(), figure_or_endless(option, "cost_usd"));
    });
    double cheapest = kUnlimited;
    for (Json& option : options_) {
      option["on_frontier"] = figure_or_endless(option, "cost_usd") < cheapest;
      cheapest = std::min(cheapest, figure_or_endless(option, "cost_usd"));
    }
    std::ranges::stable_sort(options_, {}, [&](const Json& option) {
      return std::pair(option["within_limits"] == false,
                       objective_ == Objective::kDollars ? figure_or_endless(option, "cost_usd") : 0);
    });
  }

  std::vector<PlanSite> sites_;
  std::optional<Objective> objective_;
  double most_days_ = kUnlimited;
  double most_dollars_ = kUnlimited;
  size_t top_ = 1;
  std::optional<size_t> simulations_;

  std::vector<Json> options_;
  std::vector<Json> dropped_;
  size_t errors_ = 0;
  Json counts_ = Json::object();
  std::vector<std::string> warnings_;
};

}  // namespace

Json plan(const Json& request, const Workers& workers) { return Planner(request).run(workers); }

}  // namespace gradwire
