#include "scenario/simulate.h"

#include <fmt/core.h>

#include <cmath>

#include "models/engine/packet_runner.h"
#include "scenario/caveats.h"
#include "scenario/collective.h"
#include "scenario/intervals.h"
#include "scenario/shared_fabric.h"
#include "scenario/trace.h"
#include "scenario/training.h"
#include "sim/error.h"

namespace gradwire {
namespace {

// Beyond this, only finding out that a whole job is too much for packets would take long.
constexpr int kMostGpusPlayedTogether = 2048;
// Between two hosts on one switch.
constexpr int kLinksOfShortestPath = 2;

PacketOptions packet_options(const Scenario& scenario) {
  PacketOptions options = scenario.packet.value_or(PacketOptions());
  options.socket_loss = scenario.cluster.sockets.loss;
  options.switchml_loss = scenario.cluster.switchml.value_or(SwitchMlSpec()).loss;
  options.seed = scenario.network.seed;
  return options;
}

NetworkOptions network_options(const Scenario& scenario, PacketRunner* packets, Memo* memo) {
  NetworkOptions options = scenario.network;
  options.sockets = scenario.cluster.sockets;
  options.switchml = scenario.cluster.switchml.value_or(SwitchMlSpec());
  options.packet = packet_options(scenario);
  options.packets = packets;
  options.memo = memo;
  if (packets != nullptr) {
    // Loss is then the packet engine's to play.
    options.sockets.loss = options.switchml.loss = 0;
  } else if (const double kept = 1 - options.packet.loss; kept < 1) {
    options.sockets.loss = 1 - (1 - options.sockets.loss) * std::pow(kept, kLinksOfShortestPath);
    options.switchml.loss = 1 - (1 - options.switchml.loss) * kept;
  }
  return options;
}

Result simulate_once(const Scenario& given, const Outputs& outputs, PacketRunner* packets) {
  Result result;
  // Constants note which of them are read, so the simulation works on the result's own copy.
  const Scenario& scenario = result.scenario = given;
  result.cluster = std::make_shared<const Cluster>(scenario.cluster.hardware());
  Network network(*result.cluster, scenario.cluster.constants, network_options(scenario, packets, outputs.memo));
  const Context context{scenario, *result.cluster, network, scenario.nodes, outputs, result.warnings, result.links};

  append(result.warnings, scenario.cluster.assumptions());
  append(result.warnings, engine_caveats(scenario));
  std::visit([&](const auto& workload) { result.outcome = simulate_workload(workload, context); }, scenario.workload);
  append(result.warnings, cluster_caveats(scenario.cluster, *result.cluster));
  append(result.warnings, network.warnings());
  append(result.warnings, single_source_caveats(scenario.cluster.constants, *scenario.errors));
  return result;
}

// Has `together` note the scenario's jobs. Returns what keeps it from playing them, if anything.
std::optional<std::string> obstacle_to(PacketRunner& together, const Result& noted, const Outputs& outputs) {
  if (noted.cluster->spec().aggregation != Aggregation::kNone)
    return "switches that reduce share a fabric with nothing";
  if (noted.cluster->gpu_count() > kMostGpusPlayedTogether)
    return fmt::format("the cluster has over {} GPUs", kMostGpusPlayedTogether);
  try {
    simulate_once(noted.scenario, outputs, &together);
    return std::nullopt;
  } catch (const InputError&) {
    // The same input has just passed with each call alone, so it is the amount of work that is refused.
    return "all together they would take longer than packet.time_limit";
  }
}

Warnings caveats_of_routing(const Fabric& fabric) {
  Warnings warnings;
  if (fabric.spreads_flows()) {
    warnings.push_back({Warning::Code::kApproximated,
                        "this fabric spreads each flow over unlike paths, but the packet engine hashes it onto one"});
  }
  if (fabric.spec().routing == Routing::kSpray && fabric.parts().switches > 1) {
    warnings.push_back({Warning::Code::kApproximated,
                        "the packet engine plays a sprayed bundle of cables as one link, which reorders nothing; it "
                        "takes what reordering costs from flow's model"});
  }
  return warnings;
}

// A first pass only tells the engine what it will be asked, so that it can refuse a long run at once.
Result simulate_in_packets(const Scenario& scenario, const Outputs& outputs) {
  PacketRunner alone(packet_options(scenario), PacketRunner::Jobs::kEachCallAlone, outputs.progress);
  PacketRunner together(packet_options(scenario), PacketRunner::Jobs::kCallsTogether, outputs.progress);
  const Result noted = simulate_once(scenario, outputs, &alone);
  const bool has_jobs = !scenario.has<CollectiveWorkload>();
  const std::optional<std::string> obstacle = has_jobs ? obstacle_to(together, noted, outputs) : std::nullopt;
  PacketRunner& packets = has_jobs && !obstacle ? together : alone;
  packets.begin();
  Result result = simulate_once(scenario, outputs, &packets);
  result.packet_calls = packets.calls();
  append(result.warnings, packet_caveats(scenario, packets.calls()));
  result.warnings.insert(result.warnings.end(), packets.warnings().begin(), packets.warnings().end());
  if (packets.calls().empty()) return result;
  append(result.warnings, caveats_of_routing(result.cluster->fabric()));
  if (obstacle) {
    result.warnings.push_back({Warning::Code::kApproximated,
                               fmt::format("the packet engine played each distinct collective alone, because {}; where "
                                           "collectives overlap, they share links as in flow",
                                           *obstacle)});
  }
  return result;
}

}  // namespace

std::optional<double> estimate_step_seconds(const Scenario& scenario, Memo* memo) {
  if (scenario.network.engine != EngineKind::kFlow) return std::nullopt;
  // Constants note which of them are read.
  Result scratch{.scenario = scenario};
  const Scenario& own = scratch.scenario;
  const Cluster cluster(own.cluster.hardware());
  Network network(cluster, own.cluster.constants, network_options(own, nullptr, memo));
  const Outputs outputs;
  return step_seconds_from_rounds(own.training().run,
                                  {own, cluster, network, own.nodes, outputs, scratch.warnings, scratch.links});
}

Result simulate(const Scenario& scenario, const Outputs& outputs) {
  const bool is_in_packets = scenario.network.engine == EngineKind::kPacket;
  return is_in_packets ? simulate_in_packets(scenario, outputs) : simulate_once(scenario, outputs, nullptr);
}

}  // namespace gradwire
