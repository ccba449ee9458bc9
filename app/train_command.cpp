#include <nlohmann/json.hpp>

#include "app/job_options.h"
#include "app/progress.h"
#include "app/scenario_options.h"
#include "app/training_options.h"
#include "io/fields.h"
#include "studies/run.h"

namespace gradwire {

std::vector<Option> training_options() {
  const auto option = [](const std::string& key, const std::string& help) {
    std::string name = "--" + key;
    std::ranges::replace(name, '_', '-');
    return Option{name, help, Option::Kind::kValue, "training." + key};
  };
  return {option("model", "A preset (see `gradwire list`) or a Hugging Face config.json"),
          option("tokens", "Of the whole run, such as 300B or 15T (without it, only a step is priced)"),
          option("seq_len", "Tokens in a sequence (default: the model's)"),
          option("global_batch", "Sequences in a step (default: the model's)"),
          option("precision", "fp32, fp16, bf16, fp8, mxfp8 or nvfp4 (default: the model's, or bf16)"),
          option("framework",
                 "megatron, megatron-deepspeed, deepspeed, fsdp, ddp, torchtitan, transformers or other (default: the "
                 "model's, or megatron)"),
          option("tp", "Tensor-parallel degree. It and the next eight are chosen if left out"),
          option("pp", "Pipeline stages"),
          option("vpp", "Virtual pipeline stages on each, for interleaving"),
          option("cp", "Context-parallel degree"),
          option("ep", "Expert-parallel degree"),
          option("etp", "Tensor-parallel degree of the experts"),
          option("micro_batch", "Sequences in one pass"),
          option("sharding", "none, zero1, zero2, zero3 or hybrid"),
          option("recompute", "none, selective or full"),
          {"--price", "US dollars for a node and an hour, or for a GPU as 2.50/gpu (default: the cluster's)",
           Option::Kind::kValue, "cluster.price_per_node_hour"}};
}

Option simulations_option() {
  return {"--simulations",
          "The most layouts to simulate in a search (default: until no other is likely to win, up to 256)",
          Option::Kind::kValue, "simulations", false};
}

Command train_command() {
  const auto run = [](const Arguments& arguments, Console& console) {
    Json request = Json::object();
    if (arguments.has("--simulations")) request["simulations"] = arguments.value("--simulations");
    SearchEffort effort;
    if (!request.empty()) effort.simulations = Fields(request, "").integer("simulations", {1, 1e6});
    const LaidOut scenario = [&] {
      if (arguments.has("[files]")) return LaidOut{std::make_shared<const Json>(job_scenario(arguments, console))};
      Progress progress(console, "choosing a layout");
      const Json given = scenario_from(arguments, {{"cluster", Json::object()}, {"training", Json::object()}});
      return with_best_layout(given, {.on_progress = std::bind_front(&Progress::update, &progress)}, effort);
    }();
    return simulate_and_print(scenario, arguments, console);
  };
  const Option gpus{"--gpus", "Number of GPUs (default: all of the cluster's)", Option::Kind::kValue, "training.gpus"};
  return {"train",
          "Predict a training run's step, memory, days and dollars",
          joined({job_options(),
                  {gpus, simulations_option()},
                  training_options(),
                  cluster_options(),
                  output_options(Workloads::kSteps)}),
          run,
          {"train --cluster dgx-h100 --gpus 64 --model llama3-8b --tokens 1T",
           "train --cluster aws-p5 --gpus 64 --model llama3-70b --tp 8 --pp 4 --global-batch 64"},
          true};
}

}  // namespace gradwire
