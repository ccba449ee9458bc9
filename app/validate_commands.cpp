#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <ostream>
#include <sstream>

#include "app/printing.h"
#include "app/progress.h"
#include "app/scenario_options.h"
#include "io/embedded.h"
#include "io/files.h"
#include "report/calibration.h"
#include "report/diagnosis.h"
#include "report/pair_plan.h"
#include "report/validation.h"
#include "sim/error.h"

namespace gradwire {
namespace {

template <class Study, class Request>
Study with_progress(Study (*work)(const Request&, const Workers&), const Request& request, Console& console,
                    const std::string& activity) {
  Progress progress(console, activity);
  return work(request, {.on_progress = [&](size_t done, size_t total) { progress.update(done, total); }});
}

void refuse_options(const Arguments& arguments, std::initializer_list<const char*> names, const std::string& reason) {
  for (const char* name : names) {
    if (arguments.has(name)) throw InputError(name + reason);
  }
}

// The fit starts from the files that are built in, so writing over others would lose someone's edits.
void require_built_from_here() {
  for (const EmbeddedFile& file : embedded_files()) {
    const std::string path(file.path);
    if (!path.starts_with("models/data/") && !path.starts_with("validate/data/")) continue;
    if (!std::filesystem::exists(path))
      throw InputError("--refit rewrites " + path + ", so run it in the repository's root, or add --dry-run");
    if (read_file(path) != file.text)
      throw InputError(path + " has changed since this program was built; build it again");
  }
}

int run_refit(Json request, const Arguments& arguments, Console& console) {
  refuse_options(arguments, {"--max", "--worst"}, " does not go with --refit");
  const bool writes = !arguments.has("--dry-run");
  if (writes) require_built_from_here();
  request["constants"] = arguments.list("--constants");
  Refit result = with_progress(refit, read_refit_request(request), console, "fitting");
  if (!writes) result.files.clear();
  std::string text = to_text(result);
  for (const Refit::File& file : result.files) {
    write_file(file.path, file.text);
    text += "wrote " + file.path + "; the next build takes it in\n";
  }
  print_result(to_json(result), text, result.warnings, arguments, console);
  return 0;
}

int run_validate(const Arguments& arguments, Console& console) {
  Json request{
      {"file", arguments.value("[file]")}, {"kind", arguments.list("--kind")}, {"match", arguments.value("--match")}};
  for (const std::string& assignment : arguments.assignments) apply_override(request, assignment);
  if (arguments.has("--refit")) return run_refit(request, arguments, console);

  refuse_options(arguments, {"--constants", "--sample", "--dry-run"}, " needs --refit");
  for (const std::string& limit : arguments.list("--max")) {
    const size_t equals = limit.find('=');
    if (equals == std::string::npos) throw InputError("--max " + limit + ": write it as large=7");
    Json percent;
    apply_override(percent, "value" + limit.substr(equals));
    request["max"][limit.substr(0, equals)] = percent["value"];
  }
  request["points"] = arguments.has("--report");
  const Validation result = with_progress(validate, read_validation_request(request), console, "simulating cases");
  print_study(answer_of(result), to_json(result), to_text(result), result.warnings, arguments, console);
  return result.passed() ? 0 : 1;
}

std::vector<Option> log_options() {
  using Kind = Option::Kind;
  return joined(
      {cluster_options(),
       {{"--op", "The collective, where a log does not tell", Kind::kValue, "op"},
        {"--gpus-per-node", "GPUs used on each node, where a log does not tell", Kind::kValue, "gpus_per_node"}}});
}

Json log_request(const Arguments& arguments, const std::string& logs) {
  Json request = scenario_from(arguments, {{"logs", arguments.list(logs)}});
  if (arguments.has("--nodes")) request["nodes"] = Json(request["cluster"]["nodes"]);
  if (!request.contains("cluster") || (request["cluster"].size() == 1 && arguments.has("--nodes")))
    request.erase("cluster");
  return request;
}

// A cluster file's paths are read from its own folder.
std::string cluster_file_text(Json cluster, const std::filesystem::path& file) {
  for (const char* place : {"/node/topology", "/fabric/file"}) {
    const Json::json_pointer key(place);
    if (cluster.contains(key) && cluster[key].is_string())
      cluster[key] =
          proximate(std::filesystem::path(cluster[key].get<std::string>()), absolute(file).parent_path()).string();
  }
  return pretty_json(cluster);
}

int run_calibrate(const Arguments& arguments, Console& console) {
  const std::string output = arguments.value("--output");
  const Calibration result =
      with_progress(calibrate, read_calibration_request(log_request(arguments, "logs")), console, "fitting");
  if (!output.empty()) write_file(output, cluster_file_text(*result.cluster, output));
  const std::string ending =
      output.empty() ? "\nAdd -o FILE to keep this cluster.\n" : "\nWrote " + output + "; give it to --cluster.\n";
  print_result(to_json(result), to_text(result) + ending, result.warnings, arguments, console);
  return 0;
}

// A list with commas, or a file with a host first on each line, as mpirun reads.
Names hosts_from(const std::string& given) {
  std::error_code ignored;
  const bool is_file = given.find('/') != std::string::npos || std::filesystem::exists(given, ignored);
  std::string list = is_file ? to_utf8(read_file(given)) : given;
  if (!is_file)
    std::ranges::replace_if(
        list, [](char letter) { return letter == ',' || letter == ' '; }, '\n');
  std::istringstream text(list);
  Names hosts;
  for (std::string line; std::getline(text, line);) {
    std::string host;
    if (std::istringstream(line) >> host && !host.starts_with('#')) hosts.push_back(host);
  }
  return hosts;
}

int run_diagnose(const Arguments& arguments, Console& console) {
  Json request = log_request(arguments, "[logs]");
  if (arguments.has("--plan")) {
    refuse_options(arguments, {"[logs]", "--op", "--gpus-per-node", "--tolerance"},
                   ": not with --plan, which reads no results");
    const PairPlan plan = plan_pairs(read_pair_plan_request({{"cluster", request["cluster"]},
                                                             {"hosts", hosts_from(arguments.value("--plan"))},
                                                             {"each_gpu", arguments.has("--each-gpu")}}));
    print_result(to_json(plan), to_text(plan), plan.warnings, arguments, console);
    return 0;
  }
  refuse_options(arguments, {"--each-gpu"}, " needs --plan");
  const Diagnosis result = with_progress(diagnose, read_diagnosis_request(request), console, "trying faults");
  print_study(answer_of(result), to_json(result), to_text(result), result.warnings, arguments, console);
  return result.is_healthy ? 0 : 1;
}

}  // namespace

Command calibrate_command() {
  return {"calibrate",
          "Fit a cluster file to measurements",
          joined({{{"logs", "Output of nccl-tests or gradwire-probe, or files of cases", Option::Kind::kList},
                   {"-o,--output", "The cluster file to write"}},
                  log_options()}),
          run_calibrate,
          {"calibrate --cluster dgx-h100 examples/logs/healthy.log"}};
}

Command diagnose_command() {
  using Kind = Option::Kind;
  return {
      "diagnose",
      "Say whether a cluster is healthy, and if not, why; exits 1 if it is not",
      joined({{{"[logs]", "Output of nccl-tests or gradwire-probe", Kind::kList},
               {"--tolerance",
                "Percent by which large sizes may be slower than expected (default: from our error on that kind of "
                "network)",
                Kind::kValue, "tolerance"},
               {"--plan", "Print a script of pairwise probe runs on these hosts: a list with commas, or a file"},
               {"--each-gpu", "With --plan: run each GPU alone, to find a NIC or cable", Kind::kFlag}},
              log_options()}),
      run_diagnose,
      {"diagnose --cluster dgx-h100 examples/logs/slow.log", "diagnose --cluster dgx-h100 --plan gpu1,gpu2,gpu3,gpu4"},
      true};
}

Command validate_command() {
  using Kind = Option::Kind;
  return {
      "validate",
      "Score the simulator on published measurements, or on your own",
      {{"[file]", "Cases, one a line (default: those that are built in)"},
       {"--kind", "Only collectives, sockets, kernels, training or pytorch; may be repeated", Kind::kList},
       {"--grade", "core (default), rough or faulty", Kind::kValue, "grade"},
       {"--match", "Only cases whose JSON holds this text"},
       {"--worst", "How many of the worst cases to list (default 5)", Kind::kValue, "worst"},
       {"--max", "Exit 1 above this error, as large=7 or sockets.large=7; may be repeated", Kind::kList},
       {"--refit", "Fit the constants again from their priors, and rewrite their files in this checkout", Kind::kFlag},
       {"--constants", "With --refit: only those whose names start so; may be repeated", Kind::kList},
       {"--sample", "With --refit: the most cases to fit from one source (default 32)", Kind::kValue, "sample"},
       {"--dry-run", "With --refit: write nothing", Kind::kFlag},
       {"--json", "Print one JSON document", Kind::kFlag}},
      run_validate,
      {"validate --kind sockets --worst 3"},
      true};
}

}  // namespace gradwire
