#include "scenario/packet.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace gradwire {
namespace {

constexpr std::array kPacketCounters{"packets", "retransmissions", "timeouts", "drops", "losses",
                                     "pauses",  "marks",           "cnps",     "sums"};

Json packet_figures(const PacketRun& run) {
  const auto figure = [&run](const char* name) { return run.figures.contains(name) ? run.figures.at(name) : 0; };
  Json figures = Json::object();
  for (const char* name : kPacketCounters) figures[name] = std::llround(figure(name));
  figures["paused_us"] = figure("paused") * 1e6;
  figures["max_queue_bytes"] = std::llround(figure("max_queue"));
  figures["mean_queue_bytes"] = std::llround(figure("mean_queue"));
  figures["deepest_queue"] = run.deepest_link;
  return figures;
}

// Counts add up; the queue is the deepest of any call.
PacketRun all_runs_together(const std::vector<PacketCall>& calls) {
  PacketRun total;
  for (const PacketCall& call : calls) {
    std::map<std::string, double> figures = call.run.figures;
    for (const char* name : kPacketCounters) total.figures[name] += figures[name];
    total.figures["paused"] += figures["paused"];
    if (figures["max_queue"] <= total.figures["max_queue"]) continue;
    for (const char* name : {"max_queue", "mean_queue"}) total.figures[name] = figures[name];
    total.deepest_link = call.run.deepest_link;
  }
  return total;
}

PacketOptions read_packet_options(Fields& scenario, uint64_t seed) {
  Fields& fields = scenario.object("packet");
  const PacketOptions usual;
  return {.time_limit = fields.seconds("time_limit", {0, 1e18}, usual.time_limit),
          .pfc = fields.boolean("pfc", usual.pfc),
          .dcqcn = fields.boolean("dcqcn", usual.dcqcn),
          .loss = fields.number("loss", {0, 0.2}, usual.loss),
          .seed = seed};
}

}  // namespace

PacketEngine* read_packet_engine(Fields& scenario, NetworkOptions& network, const Outputs& outputs,
                                 std::optional<PacketEngine>& engine, std::vector<std::string>& warnings) {
  const bool is_wanted = network.engine == Engine::kPacket;
  if (!is_wanted && !scenario.has("packet")) return nullptr;
  PacketOptions options = read_packet_options(scenario, network.seed);
  if (!is_wanted) {
    warnings.emplace_back("the keys under \"packet\" have no effect unless engine is \"packet\"");
    return nullptr;
  }
  options.socket_loss = std::exchange(network.sockets.loss, 0);
  options.switchml_loss = std::exchange(network.switchml.loss, 0);
  return engine ? &*engine : &engine.emplace(options, outputs.progress);
}

void report_packets(const PacketEngine& engine, Json& result) {
  Json report = packet_figures(all_runs_together(engine.calls()));
  report["calls"] = Json::array();
  for (const PacketCall& call : engine.calls()) {
    Json entry{{"op", name_of(call.call.op)},
               {"bytes", call.call.size.count()},
               {"ranks", call.ranks},
               {"algorithm", name_of(call.choice.method.algorithm)},
               {"protocol", name_of(call.choice.method.protocol)},
               {"repeats", call.repeats}};
    entry.update(packet_figures(call.run));
    report["calls"].push_back(std::move(entry));
  }
  result["packet"] = std::move(report);

  Json& warnings = result["warnings"];
  const Json& scenario = result["scenario"];
  const std::string transport = scenario["cluster"]["transport"];
  if (engine.calls().empty()) {
    warnings.push_back("no collective crosses the network, so the packet engine played nothing and times are flow's");
    return;
  }
  if (!scenario.contains("collective")) {
    warnings.push_back(
        "the packet engine played each distinct collective alone; where collectives overlap, they share links as in "
        "flow");
  }
  const bool uses_transport = std::ranges::any_of(engine.calls(), [](const PacketCall& call) {
    return call.choice.method.algorithm != nccl::Algorithm::kSwitchMl;
  });
  const bool is_infiniband = uses_transport && transport == "infiniband";
  const bool is_roce = uses_transport && transport == "roce";
  if (is_infiniband) {
    warnings.push_back(
        "the packet engine plays InfiniBand as RoCE with its headers and no DCQCN; PFC stands in for its credits");
  }
  if (scenario["packet"]["pfc"] == false && !is_roce && !is_infiniband)
    warnings.push_back("packet.pfc has no effect: TCP and SwitchML run without it");
  if (scenario["packet"]["dcqcn"] == false && !is_roce)
    warnings.push_back("packet.dcqcn has no effect: only RoCE has it");
}

}  // namespace gradwire
