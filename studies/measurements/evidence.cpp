#include "studies/measurements/evidence.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "io/files.h"
#include "io/import/byte_stream.h"
#include "io/import/log_files.h"
#include "io/node_reader.h"
#include "io/quantities.h"
#include "models/transport/transports.h"
#include "studies/measurements/points.h"
#include "studies/measurements/prediction.h"

namespace gradwire {
namespace {

Json run_scenario(const MeasuredRun& run, const Json& base) {
  Json scenario{{"nccl", Json::object()}};
  if (!run.log.nccl_version.empty()) scenario["nccl"]["version"] = run.log.nccl_version;
  for (const auto& [name, value] : run.log.env) {
    if (!value.empty()) scenario["nccl"]["env"][name] = value;
  }
  merge_into(scenario, base);
  Json& cluster = scenario["cluster"];
  // Groups and faults name nodes, so such a cluster stays whole.
  if (!cluster.contains("groups") && cluster.value("faults", Json()).empty()) cluster["nodes"] = run.shape.nodes;
  for (size_t i = 0; i < run.log.pacing_gbps.size(); ++i) {
    const std::string rate = fmt::format("{}Gb/s", run.log.pacing_gbps[i]);
    (run.log.pacing_gbps.size() == 1 ? cluster["socket"]["flow_rate"] : cluster["socket"]["flow_rates"][i]) = rate;
  }
  scenario["collective"] = {{"op", name_of(run.shape.op)},
                            {"nodes", run.shape.nodes},
                            {"gpus_per_node", run.shape.gpus_per_node()},
                            {"gpus_per_process", std::min(run.log.gpus_per_process, run.shape.gpus_per_node())}};
  return scenario;
}

Warnings warnings_of_run(const MeasuredRun& run, const ShapeHints& hints) {
  using enum Warning::Code;
  const LogRun& log = run.log;
  const RunShape& shape = run.shape;
  Warnings warnings = log.warnings;
  if (log.has_wrong_values)
    warnings.push_back({kFinding, "it reports wrong values; its timings may still be sound, but find the cause"});
  if (!log.places.empty() && log.places.rbegin()->first >= shape.ranks)
    warnings.push_back({kFinding, fmt::format("it lists rank {}, but its figures are those of {} ranks",
                                              log.places.rbegin()->first, shape.ranks)});
  if (hints.op && *hints.op != shape.op)
    warnings.push_back({kNoEffect, fmt::format("it is of {}, whatever --op says", name_of(shape.op))});
  if ((hints.nodes > 0 && hints.nodes != shape.nodes) ||
      (hints.gpus_per_node > 0 && hints.gpus_per_node != shape.gpus_per_node()))
    warnings.push_back({kNoEffect, fmt::format("it ran on {} node(s) of {} GPU(s), whatever the flags say", shape.nodes,
                                               shape.gpus_per_node())});
  if (!log.failure.empty()) warnings.push_back({kFinding, "it ends in an error: " + log.failure});
  if (log.is_loopback)
    warnings.push_back({kUnvalidated, "its ranks shared one GPU over loopback, which says nothing of NVLink or RDMA"});
  return warnings;
}

MeasuredRun settle_run(const LogRun& log, const ShapeHints& hints, const std::string& path) {
  MeasuredRun run{.log = log};
  RunShape& shape = run.shape;
  shape.op = infer_op(log, hints, path);
  shape.ranks = infer_ranks(log, shape.op, hints);
  if (shape.ranks < 2) throw InputError("one rank only copies memory; run the test on at least two");
  run.hosts = hosts_of(log, shape.ranks, hints);
  shape.nodes = run.hosts.empty() ? infer_nodes(shape.ranks, hints) : static_cast<int>(run.hosts.size());
  if (run.shape.gpus_per_node() > hints.cluster_gpus) {
    throw InputError(
        fmt::format("it has {} ranks on a node, and cluster.node.gpus is {}; give the cluster that it ran on",
                    run.shape.gpus_per_node(), hints.cluster_gpus));
  }
  for (const LogRow& row : log.rows) {
    run.measured.sizes.push_back(row.bytes);
    run.measured.times.push_back(row.seconds);
  }
  return run;
}

// Compares model numbers alone: "NVIDIA A100-SXM4-40GB" is an "a100-sxm-80gb", but no "h100-sxm".
void check_gpu_name(const std::string& name, const std::string& place, Evidence& evidence) {
  const std::string& described = evidence.spec.groups.front().node.gpu.name;
  const bool is_comparable = evidence.spec.groups.size() == 1 && find_preset(gpu_presets(), described) != nullptr &&
                             name.find_first_of("0123456789") != std::string::npos;
  if (is_comparable && simplified(name).find(described.substr(0, described.find('-'))) == std::string::npos)
    evidence.warnings.push_back(
        {Warning::Code::kFinding, fmt::format("{}: it ran on {}, and the cluster has {}", place, name, described)});
}

// The key of the log's own that the simulator refuses first, if any.
std::optional<InputError> refused_setting(const MeasuredRun& run) {
  try {
    predict(with_points(run.measured, {0}));
  } catch (const InputError& error) {
    if (error.parts().key.starts_with("nccl.")) return error;
  }
  return {};
}

// A variable or a version that was torn, or that only a newer NCCL knows, is left out.
void set_run_scenario(MeasuredRun& run, const Json& base) {
  constexpr std::string_view kVariables = "nccl.env.";
  LogRun& log = run.log;
  while (true) {
    run.measured.scenario = std::make_shared<Json>(run_scenario(run, base));
    const bool says_nothing = log.env.empty() && log.nccl_version.empty();
    const std::optional<InputError> error = says_nothing ? std::nullopt : refused_setting(run);
    if (!error) return;
    const std::string& key = error->parts().key;
    const bool was_logged = key.starts_with(kVariables) ? log.env.erase(key.substr(kVariables.size())) > 0
                                                        : !std::exchange(log.nccl_version, "").empty();
    if (!was_logged) return;
    log.warnings.push_back(passed_over(*error));
  }
}

void add_runs(const LogFile& file, const std::string& path, const ShapeHints& hints, Evidence& evidence,
              std::vector<InputError>& unusable) {
  const Transport transport = evidence.spec.transport;
  for (size_t i = 0; i < file.runs.size(); ++i) {
    const std::string place = file.runs.size() == 1 ? path : fmt::format("{}, run {}", path, i + 1);
    try {
      if (file.runs[i].is_loopback && !is_kernel_tcp(transport))
        throw InputError("it ran over loopback sockets; give a cluster whose transport is \"socket\"");
      MeasuredRun& run = evidence.runs.emplace_back(settle_run(file.runs[i], hints, path));
      run.measured.id = run.measured.source = place;
      set_run_scenario(run, *evidence.scenario);
    } catch (const InputError& error) {
      unusable.push_back(error.within(place));
      if (file.runs[i].has_wrong_values)
        evidence.warnings.push_back({Warning::Code::kFinding, place + ": it reports wrong values"});
      continue;
    }
    for (const Warning& warning : warnings_of_run(evidence.runs.back(), hints)) {
      const Warning placed = warning.about(file.runs[i].is_loopback ? path : place);
      if (std::ranges::count(evidence.warnings, placed) == 0) evidence.warnings.push_back(placed);
    }
  }
  if (!file.runs.empty()) check_gpu_name(file.runs.front().gpu_name, path, evidence);
}

// They ran on the user's cluster, so of their own they keep only the number of nodes.
void add_cases(const LogFile& file, const std::string& path, Evidence& evidence) {
  for (Case one : file.cases) {
    Json scenario = *evidence.scenario;
    if (!one.scenario->is_null()) merge_into(scenario, *one.scenario);
    const Json own = scenario["cluster"];
    const bool has_nodes = one.scenario->contains("cluster") && (*one.scenario)["cluster"].contains("nodes");
    Json& cluster = scenario["cluster"] = (*evidence.scenario)["cluster"];
    if (one.is_training() && cluster.value("faults", Json()).empty()) cluster.erase("nodes");
    if (has_nodes && !cluster.contains("groups")) cluster["nodes"] = own["nodes"];
    one.scenario = std::make_shared<Json>(std::move(scenario));
    one.source = one.id;
    evidence.cases.push_back(std::move(one));
  }
  check_gpu_name(file.gpu_name, path, evidence);
}

Json read_base_scenario(Fields& request) {
  if (!request.has("cluster")) throw InputError("give --cluster: a preset (see `gradwire list`) or a cluster file");
  const Json cluster = cluster_object(request.raw("cluster"));
  Json scenario{{"cluster", with_base(cluster, cluster_presets(), {.key = "cluster.from"}, true)}};
  // A scenario file that stands for its cluster brings its NCCL settings along.
  const Json from = cluster.is_object() ? cluster.value("from", Json()) : Json();
  if (from.is_string() && find_preset(cluster_presets(), from.get<std::string>()) == nullptr) {
    const Json file = read_json_file(from);
    if (file.contains("cluster") && file.contains("nccl")) scenario["nccl"] = file["nccl"];
  }
  for (const char* key : {"nccl", "engine", "seed", "shortcuts"}) {
    if (request.has(key)) merge_into(scenario[key], request.raw(key));
  }
  return scenario;
}

}  // namespace

Warning passed_over(const InputError& reason) {
  return {Warning::Code::kIncomplete, fmt::format("passed over {}", reason.what())};
}

Evidence read_evidence(Fields& request) {
  Evidence evidence{.scenario = std::make_shared<Json>(read_base_scenario(request))};
  const Json& cluster = (*evidence.scenario)["cluster"];
  evidence.spec = cluster_spec_of(cluster);

  ShapeHints hints{.nodes = static_cast<int>(request.integer("nodes", {0, kMostGpus}, 0)),
                   .gpus_per_node = static_cast<int>(request.integer("gpus_per_node", {0, 128}, 0))};
  if (request.has("op")) hints.op = request.choice<Op>("op", simulated_ops());
  for (const NodeGroup& group : evidence.spec.groups) {
    if (cluster.contains("nodes") || cluster.contains("groups")) hints.cluster_nodes += group.count;
    hints.cluster_gpus = std::max(hints.cluster_gpus, group.node.gpus);
  }

  Fields& logs = request.list("logs");
  if (logs.keys().empty()) throw InputError("give at least one log of nccl-tests or gradwire-probe");
  std::vector<InputError> unusable;
  for (const std::string& index : logs.keys()) {
    const std::string path = logs.text(index);
    std::ifstream source = open_file(path);
    const LogFile file = parse_log_file(to_utf8(ByteStream(source, path).text()), path);
    for (const Warning& warning : file.warnings) evidence.warnings.push_back(warning.about(path));
    add_runs(file, path, hints, evidence, unusable);
    add_cases(file, path, evidence);
  }
  if (evidence.runs.empty() && evidence.cases.empty()) throw InputError(unusable.at(0));
  for (const InputError& reason : unusable) evidence.warnings.push_back(passed_over(reason));
  return evidence;
}

}  // namespace gradwire
