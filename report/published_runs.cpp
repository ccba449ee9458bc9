#include "report/published_runs.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "studies/measurements/prediction.h"
#include "validate/cases.h"

namespace gradwire {
namespace {

constexpr size_t kMostPublishedRuns = 6;

// All that decides whether two runs can be laid over each other. One node's network does not matter.
bool are_comparable(const Scenario& one, const Scenario& other) {
  const auto run = [](const Scenario& scenario) {
    const CollectiveWorkload& collective = scenario.collective();
    const std::vector<NodeGroup>& groups = scenario.cluster.spec.groups;
    return std::tuple(collective.op, collective.nodes, collective.gpus_per_node, groups.size(),
                      groups.front().node.gpu.name, groups.front().node.interconnect);
  };
  const auto network = [](const Scenario& scenario) {
    const ClusterSpec& spec = scenario.cluster.spec;
    const NodeSpec& node = spec.groups.front().node;
    return std::tuple(node.nics, node.nic_rate.count(), spec.transport, spec.aggregation, spec.nvlink_domain);
  };
  return run(one) == run(other) && (one.collective().nodes == 1 || network(one) == network(other));
}

Json published_run(const Case& measured, const nccl::Settings& nccl, double bus_factor) {
  std::string name = measured.id;
  for (const char* variable : {"NCCL_ALGO", "NCCL_PROTO"}) {
    if (const std::optional<std::string> value = nccl.text(variable)) name += fmt::format(" \"{}\"", *value);
  }
  Json points = Json::array();
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    points.push_back({measured.sizes[i], measured.times[i], bus_factor * measured.sizes[i] / measured.times[i] / 1e9});
  }
  return {{"name", name}, {"points", std::move(points)}};
}

}  // namespace

Json published_runs(const Result& result) {
  precondition(result.has<CollectiveResult>(), "published runs are laid over a collective");
  double bus_factor = 0;
  for (const CollectivePoint& point : result.collective().points) {
    if (point.algbw_gbps > 0) bus_factor = point.busbw_gbps / point.algbw_gbps;
  }
  Json runs = Json::array();
  for (const Case& measured : load_cases({.kinds = {CaseKind::kCollectives}})) {
    if (bus_factor == 0 || runs.size() == kMostPublishedRuns) break;
    const Scenario published = scenario_of(measured);
    if (are_comparable(published, result.scenario))
      runs.push_back(published_run(measured, published.network.nccl, bus_factor));
  }
  return runs;
}

}  // namespace gradwire
