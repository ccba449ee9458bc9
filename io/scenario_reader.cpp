#include "io/scenario_reader.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "io/collective_reader.h"
#include "io/network_reader.h"
#include "io/network_variables.h"
#include "io/racks.h"
#include "io/trace_reader.h"
#include "io/training_reader.h"
#include "io/validated_errors.h"

namespace gradwire {

struct ResolvedDocument {
  explicit ResolvedDocument(Json resolved) : json(std::move(resolved)) {}

  Json json;
};

namespace {

constexpr size_t kMostJobs = 64;

enum class LayoutCheck { kRequired, kLeftToSearch };

TrainingWorkload read_checked_training(Fields& fields, const ClusterDescription& cluster,
                                       const std::vector<int>& nodes) {
  TrainingWorkload training = read_training(fields, cluster, nodes);
  if (training.layout_error) throw InputError(*training.layout_error);
  return training;
}

void read_tenant_workload(Fields& job, const ClusterDescription& cluster, Tenant& tenant) {
  if (job.has("collective") == job.has("training"))
    job.fail("collective", "give a job either \"collective\" or \"training\"");
  if (job.has("training")) {
    tenant.workload = read_checked_training(job.object("training"), cluster, tenant.nodes);
    return;
  }
  Fields& fields = job.object("collective");
  const CollectiveWorkload collective = read_collective(fields, cluster, tenant.nodes);
  if (collective.sizes.size() != 1) fields.fail("sizes", "a job repeats one collective; give it one size");
  tenant.workload = collective;
}

int read_traffic_class(Fields& job, const FabricSpec& fabric) {
  const std::string name = job.text("traffic_class");
  const auto found = std::ranges::find(fabric.traffic_classes, name, &TrafficClass::name);
  if (found == fabric.traffic_classes.end())
    job.fail("traffic_class", fmt::format("give it a weight, as in cluster.fabric.traffic_classes.{}=1", name));
  return 1 + static_cast<int>(found - fabric.traffic_classes.begin());
}

std::vector<Tenant> read_tenants(Fields& fields, const Scenario& scenario) {
  Fields& list = fields.list("jobs");
  const std::vector<std::string> indexes = list.keys();
  if (indexes.empty() || indexes.size() > kMostJobs) fields.fail("jobs", fmt::format("list 1 to {} jobs", kMostJobs));
  std::vector<int> free = scenario.nodes;
  std::vector<Tenant> tenants;
  for (const std::string& index : indexes) {
    Fields& job = list.object(index);
    Tenant& tenant = tenants.emplace_back();
    tenant.name = job.text("name", "job " + index);
    if (job.has("traffic_class")) tenant.traffic_class = read_traffic_class(job, scenario.cluster.spec.fabric);
    if (free.empty()) list.fail(index, "no node is left for this job; raise cluster.nodes");
    const int64_t count = job.is_list("placement") ? 0 : job.integer("nodes", {1, static_cast<double>(free.size())});
    tenant.nodes = read_placement(job, free, static_cast<int>(count), scenario.network.seed);
    read_tenant_workload(job, scenario.cluster, tenant);
  }
  return tenants;
}

// A trace has been read already.
void read_workload(Fields& fields, LayoutCheck check, Scenario& scenario) {
  scenario.nodes.resize(scenario.cluster.node_count());
  std::iota(scenario.nodes.begin(), scenario.nodes.end(), 0);
  if (fields.has("jobs")) {
    scenario.workload = read_tenants(fields, scenario);
    return;
  }
  std::vector<int> free = scenario.nodes;
  scenario.nodes = read_placement(fields, free, scenario.cluster.node_count(), scenario.network.seed);
  if (fields.has("training")) {
    if (!fields.is_list("placement")) align_to_racks(fields.object("training"), scenario);
    const auto read = check == LayoutCheck::kRequired ? read_checked_training : read_training;
    scenario.workload = read(fields.object("training"), scenario.cluster, scenario.nodes);
  } else if (fields.has("collective")) {
    scenario.workload = read_collective(fields.object("collective"), scenario.cluster, scenario.nodes);
  }
}

Scenario read_fields(Fields& fields, LayoutCheck check) {
  Scenario scenario;
  if (fields.has("$schema")) fields.text("$schema");
  int workloads = 0;
  for (const char* key : {"collective", "training", "trace", "jobs"}) workloads += fields.has(key) ? 1 : 0;

  int64_t gpus_wanted = 0;
  if (fields.is_object("training"))
    gpus_wanted = Fields(fields.raw("training"), "training").integer("gpus", {1, 1 << 24}, 0);
  if (workloads == 1 && fields.has("trace")) {
    const TraceWorkload trace = read_trace_workload(fields.object("trace"));
    gpus_wanted = gpus_to_hold(trace, fields.raw("cluster"));
    scenario.workload = trace;
  }
  scenario.cluster = read_cluster(fields, static_cast<int>(gpus_wanted));
  scenario.network = read_network_options(fields, scenario.cluster.nccl_version);
  apply_network_variables(scenario.network.nccl, scenario.cluster);
  if (workloads != 1) {
    // A misspelt key is the likeliest reason for there being none.
    fields.has("placement");
    if (workloads == 0) fields.finish();
    throw InputError("a scenario needs exactly one of \"collective\", \"training\", \"trace\" and \"jobs\"");
  }
  if (scenario.network.engine == EngineKind::kPacket || fields.has("packet"))
    scenario.packet = read_packet_options(fields.object("packet"));
  read_workload(fields, check, scenario);
  scenario.errors = built_in_errors(!scenario.has<CollectiveWorkload>());
  scenario.document = std::make_shared<const ResolvedDocument>(fields.finish());
  return scenario;
}

}  // namespace

Scenario read_scenario(const Json& written) {
  Fields fields(with_plain_keys(written), "");
  return read_fields(fields, LayoutCheck::kRequired);
}

Scenario read_scenario_to_lay_out(const Json& written) {
  Fields fields(with_plain_keys(written), "");
  if (!fields.has("training")) throw InputError("choosing a layout needs a scenario with \"training\"");
  return read_fields(fields, LayoutCheck::kLeftToSearch);
}

void question_scenario(Fields& scenario) { read_fields(scenario, LayoutCheck::kRequired); }

const Json& resolved_json(const Scenario& scenario) {
  precondition(scenario.document != nullptr, "a scenario that is written out is as it was read");
  return scenario.document->json;
}

}  // namespace gradwire
