#include "scenario/simulate.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "scenario/cluster_reader.h"
#include "scenario/collective.h"
#include "scenario/links.h"
#include "scenario/network_reader.h"
#include "scenario/packet.h"
#include "scenario/shared_fabric.h"
#include "scenario/trace.h"
#include "scenario/training.h"
#include "sim/error.h"

namespace gradwire {
namespace {

void simulate_collective(Fields& scenario, const Context& context, Json& result) {
  const CollectiveSection section = read_collective(scenario.object("collective"), context);
  result["scenario"] = scenario.finish();
  report_collective(section, context, result);
}

void simulate_training(Fields& scenario, const Context& context, Json& result) {
  const PreparedTraining prepared = prepare_training(scenario.object("training"), context);
  result["scenario"] = scenario.finish();
  const JobResult run = run_job(prepared.job, context.network, {.record_timeline = context.outputs.timeline});
  result["training"] = prepared.report(run);
  result["training"]["fabric_bytes"] = fabric_bytes(run.link_bytes, context.cluster);
  result["folding"] = {{"ranks", prepared.job.ranks.size()},
                       {"simulated_ranks", run.simulated_ranks},
                       {"skipped_periods", run.skipped_periods}};
  if (context.outputs.links) result["links"] = link_table(run.link_bytes, run.time, context.cluster);
}

void warn_of_unchecked_fabric(const Cluster& cluster, std::vector<std::string>& warnings) {
  const FabricSpec& fabric = cluster.fabric().spec();
  if (fabric.kind != FabricKind::kSwitch &&
      cluster.node_count() > (fabric.kind == FabricKind::kExplicit ? 1 : fabric.nodes_per_leaf) &&
      (fabric.routing == Routing::kEcmp || fabric.oversubscription > 1)) {
    warnings.emplace_back(
        "no published measurement checks hash collisions or oversubscription here; with ECMP, try several seeds");
  }
}

void warn_of_idle_keys(const Json& cluster, const ClusterSpec& spec, std::vector<std::string>& warnings) {
  if (cluster.contains("switchml") && spec.aggregation != Aggregation::kSwitchml)
    warnings.emplace_back("cluster.switchml has no effect unless cluster.aggregation is \"switchml\"");
  if (spec.fabric.kind == FabricKind::kSwitch && spec.fabric.oversubscription != 1)
    warnings.emplace_back("cluster.fabric.oversubscription has no effect on one switch");
  const Json& socket = cluster["socket"];
  const bool sets_flows = socket.contains("flow_rate") || socket.contains("flow_rates") || socket["flow_spread"] != 0 ||
                          socket["flow_drift"] != 0 || socket["loss"] != 0;
  if (sets_flows && !is_kernel_tcp(spec.transport))
    warnings.emplace_back("cluster.socket has no effect unless cluster.transport is \"socket\" or \"fast-socket\"");
}

Json constants_read(const Constants& constants) {
  Json read = Json::object();
  for (const auto& [name, constant] : constants.table()) {
    if (constant.was_read)
      read[name] = {{"value", constant.value}, {"unit", constant.unit}, {"status", constant.status}};
  }
  return read;
}

// Makes the packet engine, if the scenario needs one and there is none.
Json simulate_once(Fields fields, const Outputs& outputs, std::optional<PacketEngine>& packets) {
  if (fields.has("$schema")) fields.text("$schema");
  const int workloads =
      int{fields.has("collective")} + int{fields.has("training")} + int{fields.has("trace")} + int{fields.has("jobs")};
  int gpus_wanted = fields.is_object("training") ? training_gpus(fields.raw("training")) : 0;
  std::optional<TraceSection> trace;
  if (workloads == 1 && fields.has("trace")) {
    trace = read_trace_section(fields.object("trace"));
    gpus_wanted = gpus_to_hold(*trace, fields.raw("cluster"));
  }
  ClusterSection section = read_cluster(fields, gpus_wanted);
  NetworkOptions options = read_network_options(fields, section.nccl_version);
  if (workloads != 1) {
    fields.has("placement");
    if (workloads == 0) fields.finish();
    throw InputError("a scenario needs exactly one of \"collective\", \"training\", \"trace\" and \"jobs\"");
  }

  const Cluster cluster(std::move(section.spec));
  options.sockets = section.sockets;
  options.switchml = section.switchml;
  std::vector<std::string> warnings = assumptions_of(cluster.spec());
  options.packets = read_packet_engine(fields, options, outputs, packets, warnings);
  if (options.packets != nullptr && cluster.spec().fabric.kind == FabricKind::kExplicit)
    warnings.emplace_back(
        "in an explicit fabric the packet engine hashes each flow onto one path, without its latency");
  Network network(cluster, section.constants, options);
  Context context{cluster,      section.constants, network, std::vector<int>(cluster.node_count()),
                  options.seed, outputs,           warnings};
  std::iota(context.nodes.begin(), context.nodes.end(), 0);

  Json result = Json::object();
  if (fields.has("jobs")) {
    simulate_jobs(fields, context, result);
  } else {
    std::vector<int> free = context.nodes;
    context.nodes = read_placement(fields, free, cluster.node_count(), options.seed);
    if (trace) {
      result["scenario"] = fields.finish();
      report_trace(*trace, context, result);
    } else {
      (fields.has("training") ? simulate_training : simulate_collective)(fields, context, result);
    }
  }

  const FabricParts parts = cluster.fabric().parts();
  result["fabric"] = {{"switches", parts.switches}, {"cables", parts.cables}, {"optics", parts.optics}};
  result["constants"] = constants_read(section.constants);
  warn_of_unchecked_fabric(cluster, warnings);
  warn_of_idle_keys(result["scenario"]["cluster"], cluster.spec(), warnings);
  for (const Warning& warning : network.warnings()) warnings.push_back(warning.text);
  result["warnings"] = warnings;
  return result;
}

}  // namespace

void read_without_simulating(Fields scenario) {
  std::optional<PacketEngine> packets;
  simulate_once(std::move(scenario), {}, packets);
}

Json simulate(const Json& scenario, const Outputs& outputs) {
  const Json plain = with_plain_keys(scenario);
  std::optional<PacketEngine> packets;
  Json result = simulate_once({plain, ""}, outputs, packets);
  if (!packets) return result;
  packets->begin();
  result = simulate_once({plain, ""}, outputs, packets);
  report_packets(*packets, result);
  return result;
}

}  // namespace gradwire
