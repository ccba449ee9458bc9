#include "studies/plan_request.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "io/cluster_reader.h"
#include "io/price_reader.h"
#include "scenario/costs.h"

namespace gradwire {
namespace {

constexpr std::array kUsualPlanSizes{8, 64, 256, 1024, 4096};
constexpr int64_t kFirstSoughtSize = 256;

// Keys that the scenario's own cluster has beside `from`, such as a price or a transport, apply to every candidate.
std::vector<Json> candidate_clusters(Fields& request, const Json& scenario) {
  const Json base = cluster_object(scenario.value("cluster", Json::object()));
  if (!request.has("clusters")) return {base};
  std::vector<Json> clusters;
  Fields& list = request.list("clusters");
  for (const std::string& index : list.keys()) {
    const Json given = cluster_object(list.raw(index));
    if (!given.is_object()) list.fail(index, "use a preset's name, a cluster file's path or a cluster object");
    drop_outdated_price(clusters.emplace_back(base), given);
    merge_into(clusters.back(), given);
  }
  if (clusters.empty()) request.fail("clusters", "list at least one, or leave this out");
  return clusters;
}

// Empty if nothing says.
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
  return {};
}

std::vector<PlanSite> plan_sites(Fields& request) {
  const Json& scenario = request.raw("scenario");
  if (!scenario.is_object() || !Fields(scenario, "").is_object("training"))
    throw InputError("a plan needs a scenario with \"training\"");
  std::vector<PlanSite> sites;
  int number = 0;
  for (const Json& cluster : candidate_clusters(request, scenario)) {
    std::vector<int64_t> sizes = candidate_sizes(request, scenario, cluster);
    const bool seeks_size = sizes.empty() && request.has("deadline");
    if (sizes.empty())
      sizes = seeks_size ? std::vector{kFirstSoughtSize}
                         : std::vector<int64_t>(kUsualPlanSizes.begin(), kUsualPlanSizes.end());
    ++number;
    std::string name = cluster.contains("from") && cluster["from"].is_string() ? cluster["from"].get<std::string>()
                       : cluster.contains("groups")                            ? "mixed"
                                                                               : "custom";
    if (std::ranges::find(sites, name, &PlanSite::cluster) != sites.end()) name += fmt::format(" #{}", number);
    const auto placed = std::make_shared<Json>(scenario);
    (*placed)["cluster"] = cluster;
    const PlanSite site{name, 0, placed, cluster_spec_of(cluster).groups.front().node.gpus, seeks_size};
    for (const int64_t gpus : sizes) sites.push_back(site.at_size(gpus));
  }
  return sites;
}

}  // namespace

PlanSite PlanSite::at_size(int64_t size) const {
  const auto sized = std::make_shared<Json>(*scenario);
  (*sized)["training"]["gpus"] = size;
  PlanSite site = *this;
  site.gpus = size;
  site.scenario = sized;
  return site;
}

PlanRequest read_plan_request(const Json& written) {
  Fields fields(written, "");
  PlanRequest request;
  request.sites = plan_sites(fields);
  if (fields.has("objective")) request.objective = fields.choice<Objective>("objective", {"dollars", "days"});
  if (fields.raw("deadline").is_number()) fields.fail("deadline", "add a unit, as in 30days");
  if (fields.has("deadline")) request.most_days = fields.seconds("deadline", {1, 1e12}) / kSecondsPerDay;
  if (fields.has("budget")) request.most_dollars = fields.number("budget", {0.01, 1e15});
  request.top =
      fields.integer("top", {1, 1000}, request.sites.size() == 1 && !request.sites.front().seeks_size ? 5 : 1);
  if (fields.has("simulations")) request.simulations = fields.integer("simulations", {1, 1e6});
  fields.finish();
  const bool needs_tokens = request.objective == Objective::kDollars || fields.has("deadline") || fields.has("budget");
  if (needs_tokens && !Fields(fields.raw("scenario")["training"], "").has("tokens"))
    throw InputError("training.tokens", "missing; a deadline, a budget or a ranking by dollars needs it, such as 300B");
  return request;
}

}  // namespace gradwire
