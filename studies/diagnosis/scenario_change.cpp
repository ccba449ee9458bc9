#include "studies/diagnosis/scenario_change.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "sim/error.h"

namespace gradwire {
namespace {

Json fault_keys(const Fault& fault) {
  using enum Fault::Part;
  if (fault.part == kNic && fault.factor == 0)
    return {{"kind", "dead-nic"}, {"node", fault.owner}, {"nic", fault.index}};
  if (fault.part == kNic) {
    Json keys{{"kind", "slow-nic"}, {"node", fault.owner}, {"factor", fault.factor}};
    if (fault.index != 0) keys["nic"] = fault.index;
    return keys;
  }
  precondition(fault.part == kPcie || fault.part == kNvlink, "a candidate fault is of a NIC, NVLink or PCIe");
  return {{"kind", fault.part == kPcie ? "slow-pcie" : "slow-nvlink"}, {"rank", fault.index}, {"factor", fault.factor}};
}

void add_reconfiguration(const Reconfiguration& change, Json& keys) {
  for (const auto& [name, value] : change.nccl_env) keys["nccl"]["env"][name] = value;
  if (change.uses_sockets) keys["cluster"] = {{"transport", "socket"}, {"aggregation", "none"}};
  if (change.nics) keys["cluster"]["node"]["nics"] = *change.nics;
  if (change.pcie_gen) keys["cluster"]["node"]["pcie_gen"] = *change.pcie_gen;
}

}  // namespace

Scenario reconfigured(Case measured, const Reconfiguration& change) {
  Json keys = Json::object();
  add_reconfiguration(change, keys);
  Json written = *measured.scenario;
  merge_into(written, keys);
  measured.scenario = std::make_shared<Json>(std::move(written));
  return scenario_of(measured);
}

Scenario degraded(const Scenario& scenario, const Degradation& change) {
  precondition(scenario.has<CollectiveWorkload>(), "no default follows from the constants that are changed");
  Scenario changed = scenario.editable();
  ClusterSpec& spec = changed.cluster.spec;
  if (change.ecmp_seed) {
    spec.fabric.routing = Routing::kEcmp;
    changed.network.seed = *change.ecmp_seed;
  }
  if (change.oversubscription) spec.fabric.oversubscription = *change.oversubscription;
  spec.faults.insert(spec.faults.begin(), change.faults.begin(), change.faults.end());
  for (const auto& [name, value] : change.constants) changed.cluster.constants.set(name, value);
  return changed;
}

Json keys_to_merge(const ScenarioChange& change, const Json& written) {
  const Degradation& degradation = change.degradation;
  Json keys = Json::object();
  add_reconfiguration(change.reconfiguration, keys);
  if (degradation.ecmp_seed) {
    keys["seed"] = *degradation.ecmp_seed;
    keys["cluster"]["fabric"]["routing"] = "ecmp";
  }
  if (const std::optional<double> ratio = degradation.oversubscription)
    keys["cluster"]["fabric"]["oversubscription"] =
        *ratio == std::floor(*ratio) ? Json(std::llround(*ratio)) : Json(*ratio);
  for (const auto& [name, value] : degradation.constants) keys["cluster"]["constants"][name] = value;
  if (degradation.faults.empty()) return keys;
  // Merging replaces a list whole.
  Json& faults = keys["cluster"]["faults"];
  for (const Fault& fault : degradation.faults) faults.push_back(fault_keys(fault));
  for (const Json& known : written.at("cluster").value("faults", Json::array())) faults.push_back(known);
  return keys;
}

}  // namespace gradwire
