#include <nlohmann/json.hpp>

#include "app/job_options.h"
#include "app/progress.h"
#include "app/scenario_options.h"
#include "app/training_options.h"
#include "report/explanation.h"

namespace gradwire {
namespace {

int run_explain_command(const Arguments& arguments, Console& console) {
  Json request{{"files", arguments.list("files")},
               {"variables", arguments.list("--var")},
               {"scenario", scenario_from(arguments, Json::object())}};
  if (arguments.has("--forecast-gpus")) request["forecast_gpus"] = arguments.value("--forecast-gpus");
  const Explanation result = [&] {
    Progress progress(console, "explaining");
    return explain(read_explanation_request(request), {.on_progress = std::bind_front(&Progress::update, &progress)});
  }();
  print_result(to_json(result), to_text(result), result.warnings, arguments, console);
  return 0;
}

}  // namespace

Command explain_command() {
  using Kind = Option::Kind;
  const std::vector<Option> own{
      {"files", "The job's script, configuration and log; also output of nccl-tests, or a profiler's trace",
       Kind::kList},
      {"--gpus", "Number of GPUs, where the files do not tell", Kind::kValue, "training.gpus"},
      {"--forecast-gpus", "The other size to forecast (default: four times the job's)", Kind::kValue, "forecast_gpus",
       false},
      variable_option()};
  std::vector<Option> corrections = training_options();
  for (Option& option : corrections) {
    // Here the files give the defaults, and nothing is searched for.
    option.help.resize(
        std::min({option.help.find(" (default: the model"), option.help.find(". It and"), option.help.size()}));
  }
  return {"explain",
          "Say why a running job is as fast as it is, what to change, and how it will scale",
          joined({own, corrections, cluster_options()}),
          run_explain_command,
          {"explain examples/jobs/pretrain.sh examples/jobs/pretrain.log --cluster dgx-h100"}};
}

}  // namespace gradwire
