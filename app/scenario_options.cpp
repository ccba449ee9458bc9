#include "app/scenario_options.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "app/output_files.h"
#include "app/progress.h"
#include "io/cluster_reader.h"
#include "io/fields.h"
#include "io/files.h"
#include "io/result_writer.h"
#include "report/collective.h"
#include "report/result.h"
#include "scenario/simulate.h"
#include "sim/error.h"

namespace gradwire {
namespace {

void require_workload(const Json& scenario, const Arguments& arguments, const std::string& option,
                      const std::string& key) {
  if (arguments.has(option) && (!scenario.contains(key) || scenario[key].is_null()))
    throw InputError(option + " needs a scenario with \"" + key + "\"");
}

}  // namespace

std::vector<Option> joined(std::initializer_list<std::vector<Option>> lists) {
  std::vector<Option> options;
  for (const std::vector<Option>& list : lists) options.insert(options.end(), list.begin(), list.end());
  return options;
}

std::vector<Option> override_options() {
  return {{"--set", "Set any scenario key, as a.b=value; may be repeated", Option::Kind::kList},
          {"--json", "Print one JSON document", Option::Kind::kFlag}};
}

std::vector<Option> cluster_options() {
  return joined(
      {{{"--cluster", "A preset (see `gradwire list`) or a cluster file (default: H100 nodes on InfiniBand)",
         Option::Kind::kValue, "cluster.from"},
        {"--nodes", "Number of nodes (default: as many as the job needs, or 1)", Option::Kind::kValue, "cluster.nodes"},
        {"--topology", "Build the node from NCCL topology XML or `nvidia-smi topo -m` output", Option::Kind::kValue,
         "cluster.node.topology"},
        {"--fabric-file", "Build the fabric from SimAI's or HPCC's topology text", Option::Kind::kValue,
         "cluster.fabric.file"},
        {"--gpu", "The GPU's model (see `gradwire list`; default: the cluster's)", Option::Kind::kValue,
         "cluster.node.gpu"},
        {"--nic-rate", "Of each NIC port, such as 200Gb/s (default: the cluster's)", Option::Kind::kValue,
         "cluster.node.nic_rate"},
        {"--transport", "roce, infiniband, efa, socket, fast-socket, ... (default: the cluster's)",
         Option::Kind::kValue, "cluster.transport"},
        {"--engine", "flow (default), chunk or packet", Option::Kind::kValue, "engine"},
        {"--seed", "For hashing, jitter and loss (default 0)", Option::Kind::kValue, "seed"},
        {"--nccl-version", "Such as 2.19.3 (default: the cluster's, or 2.30.7)", Option::Kind::kValue, "nccl.version"},
        {"--env", "An NCCL variable, as NCCL_ALGO=Ring; may be repeated", Option::Kind::kList}},
       override_options()});
}

std::vector<Option> output_options(Workloads workloads) {
  std::vector<Option> options{{"--print-scenario", "Print the scenario instead of running it", Option::Kind::kFlag},
                              {"--links", "Write each link's bytes and utilisation to this CSV file"}};
  if (workloads != Workloads::kSteps) {
    options.push_back({"--explain", "Show what each algorithm and protocol would take", Option::Kind::kFlag});
    options.push_back({"--tuner-csv", "Write the fastest choices to this file, for NCCL's tuner plugin"});
  }
  if (workloads != Workloads::kCollectives)
    options.push_back({"--timeline", "Write a trace that Perfetto opens to this file"});
  return options;
}

Json scenario_from(const Arguments& arguments, Json base) {
  if (base.contains("cluster")) base["cluster"] = cluster_object(base["cluster"]);
  for (const std::string& assignment : arguments.assignments) apply_override(base, assignment);
  for (const std::string& variable : arguments.list("--env")) {
    if (variable.find('=') == std::string::npos) throw InputError("--env " + variable + ": write it as NCCL_ALGO=Ring");
    apply_override(base, "nccl.env." + variable);
  }
  for (const std::string& assignment : arguments.list("--set")) apply_override(base, assignment);
  return base;
}

Json load_scenario(const std::string& path, Console& console) {
  if (path == "-") return with_plain_keys(parse_json(read_all(console.in, "standard input"), "standard input"));
  Json scenario = with_plain_keys(read_json_file(path));
  look_beside(scenario, path);
  return scenario;
}

int simulate_and_print(const Json& scenario, const Arguments& arguments, Console& console) {
  return simulate_and_print(LaidOut{std::make_shared<const Json>(scenario)}, arguments, console);
}

int simulate_and_print(const LaidOut& laid_out, const Arguments& arguments, Console& console) {
  const Json& scenario = *laid_out.scenario;
  if (arguments.has("--print-scenario")) {
    console.out << pretty_json(scenario);
    return 0;
  }
  require_workload(scenario, arguments, "--explain", "collective");
  require_workload(scenario, arguments, "--tuner-csv", "collective");
  const char* const timed = scenario.contains("trace") ? "trace" : "training";
  require_workload(scenario, arguments, "--timeline", timed);
  if (arguments.has("--links") && scenario.contains("jobs"))
    throw InputError("--links needs a scenario with one workload, not \"jobs\"");
  check_outputs_against(scenario, arguments);

  const Result result = [&] {
    Progress progress(console, "simulating");
    return simulate(laid_out, {.timeline = arguments.has("--timeline") || arguments.has("--report"),
                               .links = arguments.has("--links") || arguments.has("--report"),
                               .explanation = arguments.has("--explain") || arguments.has("--tuner-csv"),
                               .brief_timeline = !arguments.has("--timeline"),
                               .progress = [&](size_t done, size_t total) { progress.update(done, total); }});
  }();
  if (arguments.has("--tuner-csv")) write_file(arguments.value("--tuner-csv"), tuner_csv(tuner_table(result)));
  if (arguments.has("--links")) write_file(arguments.value("--links"), links_csv(result));
  if (arguments.has("--timeline")) write_file(arguments.value("--timeline"), compact_json(to_json(*result.timeline())));
  if (arguments.has("--report")) write_file(arguments.value("--report"), run_page(arguments.command, result));
  print_result(to_json(result, {.links = arguments.has("--links"), .timeline = false}), to_text(result),
               result.warnings, arguments, console);
  return 0;
}

}  // namespace gradwire
