#include <algorithm>
#include <nlohmann/json.hpp>

#include "app/collective_options.h"
#include "app/job_options.h"
#include "app/progress.h"
#include "app/scenario_options.h"
#include "app/training_options.h"
#include "io/cluster_reader.h"
#include "report/compare.h"
#include "report/survey.h"
#include "sim/error.h"
#include "studies/compare.h"

namespace gradwire {
namespace {

constexpr const char* kUsualVariants = "socket,fast-socket,switchml,roce";

bool has_any_of(const Arguments& arguments, const std::vector<Option>& options) {
  return std::ranges::any_of(
      options, [&](const Option& option) { return arguments.has(option.names.substr(option.names.rfind(',') + 1)); });
}

Json starting_scenario(Arguments arguments, Console& console) {
  if (arguments.has("[files]")) {
    if (arguments.has("--gpus")) arguments.assignments.push_back("training.gpus=" + arguments.value("--gpus"));
    return job_scenario(arguments, console);
  }
  return scenario_from(arguments, arguments.has("--scenario") ? load_scenario(arguments.value("--scenario"), console)
                                                              : Json{{"cluster", Json::object()}});
}

Json compared_scenario(Arguments arguments, Console& console) {
  Json scenario = starting_scenario(arguments, console);
  if (arguments.has("--survey") && scenario.is_object()) {
    if (has_any_of(arguments, collective_options()) || arguments.has("--model") || arguments.has("--spreads") ||
        arguments.has("--seeds"))
      throw InputError(
          "--survey has its own workloads; leave out --model, --seeds, --spreads and a collective's options");
    scenario.emplace("training", Json::object());
  }
  if (!scenario.is_object()) throw InputError("--scenario: the file does not hold an object in braces");
  if (scenario.contains("training") && has_any_of(arguments, collective_options()))
    throw InputError("compare takes one workload: give a model or a collective's options, not both");
  const bool has_sizes = arguments.has("--minbytes") || arguments.has("--maxbytes");
  const bool is_collective =
      !scenario.contains("training") && !scenario.contains("trace") && !scenario.contains("jobs");
  if (is_collective && (has_sizes || !scenario["collective"].contains("sizes"))) {
    if (!has_sizes) arguments.values.insert({{"--minbytes", {"64K"}}, {"--maxbytes", {"1G"}}});
    if (!has_sizes && !arguments.has("--stepbytes")) arguments.values.insert({"--stepfactor", {"4"}});
    apply_override(scenario, "collective.sizes=" + collective_sizes(arguments).dump());
  }
  if (!arguments.has("--gpus")) return scenario;
  if (!is_collective) {
    apply_override(scenario,
                   (scenario.contains("trace") ? "trace.gpus=" : "training.gpus=") + arguments.value("--gpus"));
    return scenario;
  }
  Json given;
  apply_override(given, "gpus=" + arguments.value("--gpus"));
  const int64_t gpus = Fields(given, "").integer("gpus", {1, kMostGpus});
  const NodeGroup group = cluster_spec_of(scenario["cluster"], static_cast<int>(gpus)).groups.front();
  if (int64_t{group.count} * group.node.gpus != gpus)
    throw InputError("--gpus " + arguments.value("--gpus") +
                     ": a collective fills its nodes; use --nodes and --gpus-per-node");
  scenario["cluster"]["nodes"] = group.count;
  return scenario;
}

template <class Study>
int study_and_print(Study (*study)(const ComparisonRequest&, const Workers&), const Json& request,
                    const Arguments& arguments, Console& console) {
  const Study result = [&] {
    Progress progress(console, "comparing");
    return study(read_comparison_request(request), {.on_progress = std::bind_front(&Progress::update, &progress)});
  }();
  print_study(answer_of(result), to_json(result), to_text(result), result.warnings, arguments, console);
  return 0;
}

int run_compare_command(const Arguments& arguments, Console& console) {
  Json request{{"scenario", compared_scenario(arguments, console)}, {"variants", arguments.list("--variants")}};
  for (const std::string key : {"seeds", "simulations"}) {
    if (arguments.has("--" + key)) apply_override(request, key + "=" + arguments.value("--" + key));
  }
  if (arguments.has("--spreads")) apply_override(request, "spreads=[" + arguments.value("--spreads") + "]");
  if (arguments.has("--survey")) {
    if (!arguments.has("--variants")) request["variants"] = kUsualVariants;
    return study_and_print(survey, request, arguments, console);
  }
  return study_and_print(compare, request, arguments, console);
}

}  // namespace

Command compare_command() {
  const std::vector<Option> own{
      {"--variants",
       "Such as socket,fast-socket,switchml,roce; the first is the baseline. Each is [LABEL:] and then networks, "
       "`base` "
       "or a.b=value, joined by +",
       Option::Kind::kList, "variants", false},
      {"--survey", "Compare on seven usual kinds of training (default variants: socket,fast-socket,switchml,roce)",
       Option::Kind::kFlag},
      {"--scenario", "A scenario file to compare on, or - for standard input"},
      {"--gpus", "Number of GPUs (default: all of the cluster's)", Option::Kind::kValue, "training.gpus", false},
      {"--seeds", "How many seeds to try (default 3)", Option::Kind::kValue, "seeds", false},
      {"--spreads", "Values of cluster.socket.flow_spread to try, as 0,0.25,0.5 (default: 0 to 0.5)",
       Option::Kind::kValue, "spreads", false},
      simulations_option()};
  std::vector<Option> sweep = collective_options();
  for (Option& option : sweep) {
    if (option.names == "-b,--minbytes") option.help = "First size; with neither this nor -e, 64K to 1G in steps of 4";
  }
  return {"compare",
          "Run a collective or a training job on several networks, side by side",
          joined({job_options(), own, training_options(), sweep, cluster_options()}),
          run_compare_command,
          {"compare --cluster gcp-a2 --gpus 64 --survey",
           "compare --cluster gcp-a2 --nodes 2 -b 64M --variants socket,fast-socket,switchml,roce",
           "compare --cluster gcp-a2 --gpus 16 --model bert-large --variants base,fast:cluster.node.nic_rate=200Gb/s"},
          true};
}

}  // namespace gradwire
