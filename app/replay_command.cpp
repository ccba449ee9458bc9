#include <nlohmann/json.hpp>

#include "app/scenario_options.h"

namespace gradwire {

Command replay_command() {
  using Kind = Option::Kind;
  const std::vector<Option> own{
      {"traces", "One rank's trace, or every rank's or their folder: PyTorch profiler, Chakra or SimAI/AICB",
       Kind::kList},
      {"--gpus", "Scale a data-parallel job to this many GPUs (default: as recorded)", Kind::kValue, "trace.gpus"},
      {"--gpus-per-node", "GPUs used on each node (default all)", Kind::kValue, "trace.gpus_per_node"},
      {"--steps", "Steps in the trace (default: its ProfilerStep marks, or 1)", Kind::kValue, "trace.steps"},
      {"--recorded", "Keep the recorded communication times, to check the replay", Kind::kFlag}};
  const auto run = [](const Arguments& arguments, Console& console) {
    Json base{{"cluster", Json::object()}, {"trace", {{"files", arguments.list("traces")}}}};
    if (arguments.has("--recorded")) base["trace"]["communication"] = "recorded";
    return simulate_and_print(scenario_from(arguments, base), arguments, console);
  };
  return {"replay",
          "Replay a trace, with its communication simulated on a cluster",
          joined({own, cluster_options(), output_options(Workloads::kSteps)}),
          run,
          {"replay examples/import/data-parallel.txt --cluster dgx-a100 --gpus 64"}};
}

}  // namespace gradwire
