#include "scenario/simulate.h"

#include "scenario/caveats.h"
#include "scenario/collective.h"
#include "scenario/intervals.h"
#include "scenario/shared_fabric.h"
#include "scenario/trace.h"
#include "scenario/training.h"

namespace gradwire {
namespace {

NetworkOptions network_options(const Scenario& scenario, PacketRunner* packets) {
  NetworkOptions options = scenario.network;
  options.sockets = scenario.cluster.sockets;
  options.switchml = scenario.cluster.switchml.value_or(SwitchMlSpec());
  options.packets = packets;
  // Loss is then the packet engine's to play.
  if (packets != nullptr) options.sockets.loss = options.switchml.loss = 0;
  return options;
}

PacketOptions packet_options(const Scenario& scenario) {
  PacketOptions options = scenario.packet.value_or(PacketOptions());
  options.socket_loss = scenario.cluster.sockets.loss;
  options.switchml_loss = scenario.cluster.switchml.value_or(SwitchMlSpec()).loss;
  options.seed = scenario.network.seed;
  return options;
}

Result simulate_once(const Scenario& given, const Outputs& outputs, PacketRunner* packets) {
  Result result;
  // Constants note which of them are read, so the simulation works on the result's own copy.
  const Scenario& scenario = result.scenario = given;
  result.cluster = std::make_shared<const Cluster>(scenario.cluster.hardware());
  Network network(*result.cluster, scenario.cluster.constants, network_options(scenario, packets));
  const Context context{scenario, *result.cluster, network, scenario.nodes, outputs, result.warnings, result.links};

  append(result.warnings, scenario.cluster.assumptions());
  append(result.warnings, engine_caveats(scenario));
  std::visit([&](const auto& workload) { result.outcome = simulate_workload(workload, context); }, scenario.workload);
  append(result.warnings, cluster_caveats(scenario.cluster, *result.cluster));
  append(result.warnings, network.warnings());
  append(result.warnings, single_source_caveats(scenario.cluster.constants, *scenario.errors));
  return result;
}

}  // namespace

Result simulate(const Scenario& scenario, const Outputs& outputs) {
  if (scenario.network.engine != EngineKind::kPacket) return simulate_once(scenario, outputs, nullptr);
  PacketRunner packets(packet_options(scenario), outputs.progress);
  // The first pass only tells the engine what it will be asked, so that it can refuse a long run at once.
  simulate_once(scenario, outputs, &packets);
  packets.begin();
  Result result = simulate_once(scenario, outputs, &packets);
  result.packet_calls = packets.calls();
  append(result.warnings, packet_caveats(scenario, packets.calls()));
  return result;
}

}  // namespace gradwire
