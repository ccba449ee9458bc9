#include "validate/evidence.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "models/collective.h"
#include "models/transport/transports.h"
#include "scenario/catalog.h"
#include "scenario/cluster_reader.h"
#include "scenario/files.h"
#include "scenario/formats/byte_stream.h"
#include "scenario/node_reader.h"
#include "scenario/quantities.h"
#include "sim/error.h"
#include "validate/log_files.h"

namespace gradwire {
namespace {

// What the user says, for a log that does not.
struct ShapeHints {
  std::string op;
  int nodes = 0;  // 0 if not said, as are the next two.
  int gpus_per_node = 0;
  int cluster_nodes = 0;
  int cluster_gpus = 0;  // In one node.
};

Names simulated_ops() {
  Names names;
  for (int index = 0; index < static_cast<int>(Op::kSend); ++index) names.emplace_back(name_of(static_cast<Op>(index)));
  return names;
}

Op op_named(const std::string& name) {
  const Names names = simulated_ops();
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw InputError(fmt::format("{} is not simulated; run one of {}", name, fmt::join(names, ", ")));
  return static_cast<Op>(found - names.begin());
}

// The values of busbw over algbw that every row allows, given that each is printed to two decimals.
Range bus_ratios(const LogRun& log) {
  constexpr double kRounding = 0.00501;
  Range ratios{0, 2};
  for (const LogRow& row : log.rows) {
    if (row.algbw < 2 * kRounding) continue;
    ratios.low = std::max(ratios.low, (row.busbw - kRounding) / (row.algbw + kRounding));
    ratios.high = std::min(ratios.high, (row.busbw + kRounding) / (row.algbw - kRounding));
  }
  return ratios.low <= ratios.high ? ratios : Range{0, 2};
}

Names ops_by_columns(const LogRun& log) {
  const RowTraits& traits = log.traits;
  if (traits.parts > 1 && traits.has_root) return {"gather or scatter"};
  if (traits.parts > 1 && traits.reduces) return {"reduce_scatter"};
  if (traits.parts > 1) {
    if (traits.checks_in_place) return {*traits.checks_in_place ? "all_gather" : "alltoall"};
    return {"all_gather", "alltoall"};
  }
  if (traits.has_root) return {traits.reduces ? "reduce" : "broadcast"};
  if (!traits.reduces) return {"sendrecv"};
  const Range ratios = bus_ratios(log);
  if (log.lacks_root_column || ratios.low > 1 || ratios.high < 1) return {"all_reduce"};
  if (traits.checks_in_place) return {*traits.checks_in_place ? "all_reduce" : "sendrecv"};
  return {"all_reduce", "sendrecv"};
}

bool file_is_named_after(const std::string& path, const std::string& op) {
  const std::string stem = std::filesystem::path(path).stem().string();
  const std::map<std::string, std::string> initials{{"all_reduce", "ar"}, {"all_gather", "ag"}, {"alltoall", "a2a"}};
  std::string spaced = " " + stem + " ";
  std::ranges::replace_if(
      spaced, [](char c) { return c == '-' || c == '_' || c == '.'; }, ' ');
  return simplified(stem).find(simplified(op)) != std::string::npos ||
         (initials.contains(op) && spaced.find(" " + initials.at(op) + " ") != std::string::npos);
}

std::string infer_op(const LogRun& log, const ShapeHints& hints, const std::string& path) {
  if (!log.op.empty()) return log.op;
  const Names possible = ops_by_columns(log);
  if (possible.size() == 1) return possible.front();
  if (std::ranges::count(possible, hints.op) > 0) return hints.op;
  const auto is_named = [&](const std::string& op) { return file_is_named_after(path, op); };
  if (std::ranges::count_if(possible, is_named) == 1) return *std::ranges::find_if(possible, is_named);
  throw InputError(fmt::format("the log could be of {}; say which with --op", fmt::join(possible, " or ")));
}

int infer_ranks(const LogRun& log, const ShapeHints& hints) {
  if (log.ranks > 0) return log.ranks;
  if (log.traits.parts > 1) return log.traits.parts;
  const Op op = op_named(log.op);
  const Range ratios = bus_ratios(log);
  const auto fits = [&](int64_t ranks) {
    return ranks > 0 && ranks <= kMostGpus && ratios.low <= bus_factor(op, ranks) &&
           bus_factor(op, ranks) <= ratios.high;
  };
  const int listed = log.places.empty() ? 0 : log.places.rbegin()->first + 1;
  const int per_node = hints.gpus_per_node > 0 ? hints.gpus_per_node : hints.cluster_gpus;
  if (fits(listed)) return listed;
  if (fits(int64_t{hints.nodes} * per_node)) return hints.nodes * per_node;

  std::vector<int> possible;
  for (int ranks = 1; ranks <= kMostGpus && bus_factor(op, ranks) <= ratios.high; ++ranks) {
    if (fits(ranks)) possible.push_back(ranks);
  }
  if (possible.size() > 1) std::erase_if(possible, [&](int ranks) { return ranks % per_node != 0; });
  if (possible.size() == 1) return possible.front();
  if (hints.nodes == 0 && fits(int64_t{hints.cluster_nodes} * per_node)) return hints.cluster_nodes * per_node;
  throw InputError("the log does not settle how many ranks ran; give the --nodes and --gpus-per-node that it ran with");
}

// In the order of their ranks. Empty unless the log lists every rank, on hosts that could hold them.
Names hosts_of(const LogRun& log, int most_gpus) {
  if (std::ssize(log.places) != log.ranks) return {};
  Names hosts;
  std::map<std::string, int> counts;
  for (const auto& entry : log.places) {
    if (++counts[entry.second.host] == 1) hosts.push_back(entry.second.host);
  }
  const int each = counts.begin()->second;
  if (std::ranges::any_of(counts, [&](const auto& count) { return count.second != each; }))
    throw InputError("its hosts ran different numbers of ranks, which is not simulated; run as many on each");
  // Containers may all have one name.
  if (each > most_gpus && hosts.size() == 1 && each % most_gpus == 0) return {};
  return hosts;
}

int infer_nodes(int ranks, const ShapeHints& hints) {
  const auto holds = [&](int nodes) { return nodes > 0 && ranks % nodes == 0 && ranks / nodes <= hints.cluster_gpus; };
  if (hints.gpus_per_node > 0 && ranks % hints.gpus_per_node == 0) return ranks / hints.gpus_per_node;
  if (holds(hints.nodes)) return hints.nodes;
  if (hints.gpus_per_node == 0 && ranks % hints.cluster_gpus == 0) return ranks / hints.cluster_gpus;
  if (hints.gpus_per_node == 0 && holds(hints.cluster_nodes)) return hints.cluster_nodes;
  if (hints.gpus_per_node > 0)
    throw InputError(
        fmt::format("the log has {} ranks, which --gpus-per-node {} does not divide", ranks, hints.gpus_per_node));
  throw InputError(
      fmt::format("the log has {} ranks but does not say on how many nodes; give --nodes or --gpus-per-node", ranks));
}

Json run_scenario(const MeasuredRun& run, const Json& base) {
  Json scenario{{"nccl", Json::object()}};
  if (!run.log.nccl_version.empty()) scenario["nccl"]["version"] = run.log.nccl_version;
  for (const auto& [name, value] : run.log.env) {
    if (!value.empty()) scenario["nccl"]["env"][name] = value;
  }
  merge_into(scenario, base);
  Json& cluster = scenario["cluster"];
  // Groups and faults name nodes, so such a cluster stays whole.
  if (!cluster.contains("groups") && cluster.value("faults", Json()).empty()) cluster["nodes"] = run.nodes;
  for (size_t i = 0; i < run.log.pacing_gbps.size(); ++i) {
    const std::string rate = fmt::format("{}Gb/s", run.log.pacing_gbps[i]);
    (run.log.pacing_gbps.size() == 1 ? cluster["socket"]["flow_rate"] : cluster["socket"]["flow_rates"][i]) = rate;
  }
  scenario["collective"] = {{"op", run.log.op},
                            {"nodes", run.nodes},
                            {"gpus_per_node", run.gpus_per_node()},
                            {"gpus_per_process", std::min(run.log.gpus_per_process, run.gpus_per_node())}};
  return scenario;
}

MeasuredRun settle_run(const LogRun& log, const ShapeHints& hints, const std::string& path) {
  MeasuredRun run{.log = log};
  run.log.op = infer_op(log, hints, path);
  op_named(run.log.op);
  const int ranks = run.log.ranks = infer_ranks(run.log, hints);
  if (ranks < 2) throw InputError("one rank only copies memory; run the test on at least two");
  run.hosts = hosts_of(run.log, hints.cluster_gpus);
  run.nodes = run.hosts.empty() ? infer_nodes(ranks, hints) : static_cast<int>(run.hosts.size());
  if (run.gpus_per_node() > hints.cluster_gpus) {
    throw InputError(
        fmt::format("it has {} ranks on a node, and cluster.node.gpus is {}; give the cluster that it ran on",
                    run.gpus_per_node(), hints.cluster_gpus));
  }

  Names& warnings = run.log.warnings;
  if (log.has_wrong_values)
    warnings.emplace_back("it reports wrong values; its timings may still be sound, but find the cause");
  if (!log.places.empty() && log.places.rbegin()->first >= ranks)
    warnings.push_back(
        fmt::format("it lists rank {}, but its figures are those of {} ranks", log.places.rbegin()->first, ranks));
  if (!hints.op.empty() && hints.op != run.log.op)
    warnings.push_back(fmt::format("it is of {}, whatever --op says", run.log.op));
  if ((hints.nodes > 0 && hints.nodes != run.nodes) ||
      (hints.gpus_per_node > 0 && hints.gpus_per_node != run.gpus_per_node()))
    warnings.push_back(
        fmt::format("it ran on {} node(s) of {} GPU(s), whatever the flags say", run.nodes, run.gpus_per_node()));
  if (!log.failure.empty()) warnings.push_back("it ends in an error: " + log.failure);
  if (log.is_loopback)
    warnings.emplace_back("its ranks shared one GPU over loopback, which says nothing of NVLink or RDMA");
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
    evidence.warnings.push_back(fmt::format("{}: it ran on {}, and the cluster has {}", place, name, described));
}

void add_runs(const LogFile& file, const std::string& path, const ShapeHints& hints, Evidence& evidence) {
  const Transport transport = evidence.spec.transport;
  for (size_t i = 0; i < file.runs.size(); ++i) {
    const std::string place = file.runs.size() == 1 ? path : fmt::format("{}, run {}", path, i + 1);
    try {
      if (file.runs[i].is_loopback && !is_kernel_tcp(transport))
        throw InputError("it ran over loopback sockets; give a cluster whose transport is \"socket\"");
      MeasuredRun& run = evidence.runs.emplace_back(settle_run(file.runs[i], hints, path));
      run.measured.id = run.measured.source = place;
      run.measured.kind = "collectives";
      run.measured.scenario = std::make_shared<Json>(run_scenario(run, *evidence.scenario));
    } catch (const InputError& error) {
      throw InputError(place + ": " + error.what());
    }
    for (const std::string& warning : evidence.runs.back().log.warnings) {
      const std::string placed = fmt::format("{}: {}", file.runs[i].is_loopback ? path : place, warning);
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
  Json scenario{{"cluster", with_base(cluster, cluster_presets(), "cluster.from", true)}};
  // A scenario file that stands for its cluster brings its NCCL settings along.
  const Json from = cluster.is_object() ? cluster.value("from", Json()) : Json();
  if (from.is_string() && find_preset(cluster_presets(), from.get<std::string>()) == nullptr) {
    const Json file = read_json_file(from);
    if (file.contains("cluster") && file.contains("nccl")) scenario["nccl"] = file["nccl"];
  }
  for (const char* key : {"nccl", "engine", "seed"}) {
    if (request.has(key)) merge_into(scenario[key], request.raw(key));
  }
  return scenario;
}

}  // namespace

Evidence read_evidence(Fields& request) {
  Evidence evidence{.scenario = std::make_shared<Json>(read_base_scenario(request))};
  const Json& cluster = (*evidence.scenario)["cluster"];
  evidence.spec = cluster_spec_of(cluster);

  ShapeHints hints{.nodes = static_cast<int>(request.integer("nodes", {0, kMostGpus}, 0)),
                   .gpus_per_node = static_cast<int>(request.integer("gpus_per_node", {0, 128}, 0))};
  if (request.has("op")) hints.op = simulated_ops()[request.choice<size_t>("op", simulated_ops())];
  for (const NodeGroup& group : evidence.spec.groups) {
    if (cluster.contains("nodes") || cluster.contains("groups")) hints.cluster_nodes += group.count;
    hints.cluster_gpus = std::max(hints.cluster_gpus, group.node.gpus);
  }

  Fields& logs = request.list("logs");
  if (logs.keys().empty()) throw InputError("give at least one log of nccl-tests or gradwire-probe");
  for (const std::string& index : logs.keys()) {
    const std::string path = logs.text(index);
    std::ifstream source = open_file(path);
    const LogFile file = parse_log_file(ByteStream(source, path).text(), path);
    for (const std::string& warning : file.warnings) evidence.warnings.push_back(fmt::format("{}: {}", path, warning));
    add_runs(file, path, hints, evidence);
    add_cases(file, path, evidence);
  }
  return evidence;
}

Json describe_run(const MeasuredRun& run) {
  return {{"log", run.measured.id}, {"op", run.log.op}, {"ranks", run.log.ranks}, {"nodes", run.nodes}};
}

}  // namespace gradwire
