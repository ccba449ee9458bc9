#include <nlohmann/json.hpp>
#include <sstream>

#include "app/job_options.h"
#include "app/progress.h"
#include "app/scenario_options.h"
#include "app/training_options.h"
#include "io/fields.h"
#include "io/names.h"
#include "report/plan.h"
#include "sim/error.h"
#include "studies/plan.h"

namespace gradwire {
namespace {

Json comma_separated(const std::vector<std::string>& values) {
  Json items = Json::array();
  for (const std::string& value : values) {
    std::istringstream stream(value);
    for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  }
  return items;
}

// --price may list one for each.
void add_clusters(const Arguments& arguments, Json& request) {
  Json clusters = comma_separated(arguments.list("--cluster"));
  const Json prices = comma_separated(arguments.list("--price"));
  if (clusters.size() > 1 && prices.size() > 1) {
    if (prices.size() != clusters.size())
      throw InputError("--price " + arguments.value("--price") + ": give one price, or one for each of --cluster");
    request["scenario"]["cluster"].erase("price_per_node_hour");
    for (size_t index = 0; index < clusters.size(); ++index)
      clusters[index] = Json{{"from", clusters[index]}, {"price_per_node_hour", prices[index]}};
  }
  request["clusters"] = std::move(clusters);
}

// The job's model, batch and software stay, and its layout is searched for afresh but for what the options fix.
Json job_to_plan(Arguments arguments, Console& console) {
  std::erase_if(arguments.assignments, [](const std::string& one) { return one.starts_with("cluster.price"); });
  std::optional<int64_t> first_size;
  if (!comma_separated(arguments.list("--gpus")).empty())
    first_size =
        Fields({{"gpus", comma_separated(arguments.list("--gpus")).front()}}, "").integer("gpus", {1, kMostGpus});
  // The first cluster stands in while the files are read.
  if (!comma_separated(arguments.list("--cluster")).empty())
    arguments.assignments.push_back("cluster.from=" + comma_separated(arguments.list("--cluster")).front().dump());
  Json scenario = job_scenario(arguments, console, first_size);
  Json& training = scenario["training"];
  for (const std::string& key : names_of(LayoutKey())) {
    if (key != spelling(LayoutKey::kGlobalBatch)) training.erase(key);
  }
  for (const char* key :
       {"layers_per_stage", "embeddings_count_as_layers", "recompute_layers", "recompute_modules", "schedule"})
    training.erase(key);
  if (first_size) training.erase("gpus");
  if (arguments.has("--cluster")) scenario.erase("cluster");
  return scenario;
}

int run_plan_command(const Arguments& arguments, Console& console) {
  Json base{{"training", Json::object()}};
  if (arguments.has("[files]")) {
    base = job_to_plan(arguments, console);
  } else if (arguments.has("--scenario")) {
    base = load_scenario(arguments.value("--scenario"), console);
  }
  Json request{{"scenario", scenario_from(arguments, base)}};
  if (arguments.has("--cluster")) add_clusters(arguments, request);
  if (arguments.has("--gpus")) request["gpus"] = comma_separated(arguments.list("--gpus"));
  for (const Json& size : request.value("gpus", Json::array())) {
    if (size.get<std::string>().starts_with('0'))
      throw InputError("--gpus " + arguments.value("--gpus") + ": commas separate sizes; write 1024, not 1,024");
  }
  for (const std::string key : {"objective", "deadline", "budget", "top", "simulations"}) {
    if (arguments.has("--" + key)) apply_override(request, key + "=" + arguments.value("--" + key));
  }
  const Plan result = [&] {
    Progress progress(console, "planning");
    return plan(read_plan_request(request), {.on_progress = std::bind_front(&Progress::update, &progress)});
  }();
  print_study(answer_of(result), to_json(result), to_text(result), result.warnings, arguments, console);
  return 0;
}

}  // namespace

Command plan_command() {
  using Kind = Option::Kind;
  const std::vector<Option> own{
      {"--cluster", "Presets or cluster files to choose among, as aws-p4d,aws-p5", Kind::kList, "cluster.from", false},
      {"--gpus",
       "Sizes to choose among, as 256,512,1024 (default: the cluster's own, the least for a deadline, or 8 to 4096)",
       Kind::kList, "gpus", false},
      {"--deadline", "The longest the run may take, such as 30days", Kind::kValue, "deadline", false},
      {"--budget", "The most it may cost in US dollars, such as 2M", Kind::kValue, "budget", false},
      {"--objective", "dollars or days (default: dollars, unless there is no price or only a budget)", Kind::kValue,
       "objective", false},
      {"--top", "Layouts to list for each cluster and size (default 5 for one, 1 for several)", Kind::kValue, "top",
       false},
      simulations_option(),
      {"--scenario", "A training scenario to start from; the layout keys that it gives are kept"}};
  std::vector<Option> shared = cluster_options();
  std::erase_if(shared, [](const Option& option) { return option.names == "--cluster"; });
  return {"plan",
          "Find the cheapest or fastest way to train a model",
          joined({job_options(), own, training_options(), shared}),
          run_plan_command,
          {"plan --cluster aws-p5,dgx-h100 --gpus 16,64 --model llama3-8b --tokens 100B --deadline 7days"},
          true};
}

}  // namespace gradwire
