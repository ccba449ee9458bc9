#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "report/plan.h"
#include "scenario/simulate.h"
#include "studies/layouts.h"
#include "studies/plan.h"
#include "tests/support.h"

// The rules are those that validate/checks/launch_oracle.py holds against the frameworks' own validators.
namespace gradwire::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr std::string_view kRunToLaunch = R"({"cluster": {"from": "dgx-h100"}, "training": {"gpus": 8, "seq_len": 512,
    "model": {"layers": 8, "hidden": 768, "heads": 12, "kv_heads": 4, "ffn": 1536, "vocab": 1024, "gated_mlp": true},
    "global_batch": 16, "micro_batch": 1}})";
constexpr const char* kWithExperts = R"(model.experts=8 model.top_k=2 )";

// `keys` are of `training`, with spaces between them.
Json launch_scenario(const std::string& keys) {
  Changes changes;
  std::istringstream words(keys);
  for (std::string word; words >> word;)
    changes.push_back(word.starts_with("cluster.") || word.starts_with("nccl.") ? word : "training." + word);
  return scenario(kRunToLaunch, changes);
}

LaunchSettings settings_with(const std::string& keys) {
  return launch_settings(simulate(read_scenario(launch_scenario(keys)), {.network_cost = false})).value();
}

std::string flags_with(const std::string& keys) {
  return fmt::format("{} ", fmt::join(settings_with(keys).flags, " "));
}

Names gaps_with(const std::string& keys, std::optional<LaunchGap::Kind> kind = {}) {
  Names found;
  for (const LaunchGap& gap : settings_with(keys).gaps) {
    if (gap.kind == kind.value_or(gap.kind)) found.push_back(gap.key);
  }
  return found;
}

TEST(LaunchSettings, RefusedLayoutsAreSimulatedButSaidNotToStart) {
  const std::string experts = kWithExperts;
  const std::string titan = "framework=torchtitan sequence_parallel=true ";
  for (const auto& [keys, key] : std::vector<std::pair<std::string, std::string>>{
           {"gpus=3 tp=3", "tp"},
           {"cp=2 seq_len=510", "cp"},
           {experts + "tp=2", "sequence_parallel"},
           {"pp=4 vpp=2 global_batch=4", "vpp"},
           {"pp=4 vpp=2 global_batch=26", "vpp"},  // 13 micro-batches make groups of 5, 5 and 3.
           {"pp=2 vpp=2 software.overlap_pipeline=false", "vpp"},
           {"sharding=zero3 optimizer=muon", "sharding"},
           {R"(pp=2 offload=["activations"])", "offload"},
           {"recompute=full software.cuda_graphs=partial", "recompute"},
           {experts + "ep=8 sharding=hybrid shard_group=4", "shard_group"},
           {titan + "gpus=12 tp=6", "tp"},
           {titan + "tp=4 seq_len=508", "seq_len"},
           {titan + "pp=4 sharding=zero1 global_batch=4", "pp"},
           {titan + "pp=2 vpp=2 sharding=zero1 global_batch=20", "vpp"},
           {titan + "tp=2 sharding=none", "sharding"},
           {titan + experts + "tp=4 etp=2 ep=2", "etp"},
           {"framework=deepspeed pp=2 sharding=zero2", "sharding"},
           {experts + "framework=deepspeed ep=2 sharding=zero3", "sharding"}}) {
    EXPECT_THAT(gaps_with(keys, LaunchGap::Kind::kRefused), Contains(key)) << keys;
  }
  EXPECT_THAT(gaps_with(experts + "tp=2 sequence_parallel=true pp=2 vpp=2 ep=2"), IsEmpty());
}

TEST(LaunchSettings, WhatCannotBeSaidIsListed) {
  EXPECT_THAT(gaps_with("pp=2 schedule=zero-bubble"), ElementsAre("schedule"));
  EXPECT_THAT(gaps_with(R"(sharding=zero3 offload=["params"])"), ElementsAre("offload"));
  EXPECT_THAT(gaps_with("software.chunked_loss=true"), ElementsAre("software.chunked_loss"));
  EXPECT_THAT(gaps_with("lora.rank=8"), ElementsAre("lora"));
  EXPECT_THAT(gaps_with("framework=fsdp"), Contains("software.fp32_gradients"));
  EXPECT_THAT(gaps_with("framework=torchtitan precision=fp16"), Contains("precision"));
  EXPECT_THAT(gaps_with("framework=torchtitan sharding=hybrid shard_group=4"), Contains("sharding"));
}

TEST(LaunchSettings, MegatronGetsWhatItsValidatorAsksFor) {
  const std::string experts = kWithExperts;
  EXPECT_THAT(flags_with("sharding=zero3"), HasSubstr("--ckpt-format fsdp_dtensor"));
  EXPECT_THAT(flags_with("pp=2 model.mtp_layers=2"), HasSubstr("'Ettttt|tttmmL'"));
  EXPECT_THAT(flags_with("precision=fp8 recompute=selective"), HasSubstr("--fp8-recipe tensorwise"));
  EXPECT_THAT(flags_with("pp=4 vpp=2 global_batch=20"), HasSubstr("group-size-per-virtual-pipeline-stage 5 "));
  EXPECT_THAT(flags_with(R"(offload=["optimizer"])"), HasSubstr("--optimizer-cpu-offload"));
  EXPECT_THAT(flags_with(experts + "ep=2 pp=2"), Not(HasSubstr("--overlap-moe")));
  EXPECT_THAT(flags_with(experts + "ep=2 recompute=selective software.grouped_experts=false"),
              AllOf(HasSubstr("--no-moe-grouped-gemm"), Not(HasSubstr("moe_act"))));

  const char* connections = "CUDA_DEVICE_MAX_CONNECTIONS";
  EXPECT_EQ(settings_with("tp=2").env.at(connections), "1");
  EXPECT_NE(settings_with("tp=2 sharding=zero3").env.at(connections), "1");
  EXPECT_FALSE(settings_with("tp=2 cluster.from=dgx-b200").env.contains(connections));
  EXPECT_EQ(settings_with("nccl.env.NCCL_ALGO=Ring").env.at("NCCL_ALGO"), "Ring");
}

TEST(LaunchSettings, TorchtitanCutsTheLayersAsTheyWereSimulated) {
  const std::string pipeline = "framework=torchtitan sharding=zero1 pp=2 vpp=2 ";
  const auto less = [](int first, int last, int each) {
    return AllOf(HasSubstr(fmt::format("first_stage_less_layers {} ", first)),
                 HasSubstr(fmt::format("last_stage_less_layers {} ", last)),
                 HasSubstr(fmt::format("layers_per_stage {} ", each)));
  };
  EXPECT_THAT(flags_with(pipeline), less(0, 0, 2));
  EXPECT_THAT(flags_with(pipeline + "model.layers=11"), less(0, 0, 3));  // 3, 3, 3, 2.
  EXPECT_THAT(flags_with(pipeline + "model.layers=10"), less(1, 0, 3));  // 2, 3, 3, 2.
  // 2, 2, 3, 2: its middle stages never grow.
  EXPECT_THAT(gaps_with(pipeline + "model.layers=9"), Contains("layers_per_stage"));
}

TEST(LaunchSettings, DeepSpeedGetsItsOwnFile) {
  const LaunchSettings settings = settings_with(R"(framework=deepspeed sharding=zero3 offload=["params","optimizer"])");
  const Json& config = *settings.config;
  EXPECT_EQ(config["gradient_accumulation_steps"], 16 / 8);
  EXPECT_EQ(config["zero_optimization"]["stage"], 3);
  EXPECT_EQ(config["zero_optimization"]["offload_param"]["device"], "cpu");
  EXPECT_THAT(settings.flags, ElementsAre(HasSubstr("--deepspeed_config")));
}

TEST(LaunchSettings, TheSearchKeepsToTheRulesThatTheGivenKeysLeaveItAbleTo) {
  const auto layouts = [](const std::string& keys) {
    std::vector<Layout> found;
    for (const LayoutCandidate& candidate : candidate_layouts(read_scenario_to_lay_out(launch_scenario(keys)), {}))
      found.push_back(candidate.choice.layout);
    return found;
  };
  const auto has_tp = [](int tp) { return Contains(testing::Field(&Layout::tp, tp)); };
  // Three divides the 12 heads, but not their 4 groups.
  const std::string odd = "gpus=6 global_batch=6 pp=1 seq_len=384 ";
  EXPECT_THAT(layouts(odd + "framework=other"), has_tp(3));
  EXPECT_THAT(layouts(odd), AllOf(has_tp(2), Not(has_tp(3))));
  EXPECT_THAT(layouts(odd + "tp=3"), has_tp(3));
}

TEST(LaunchSettings, APlanGivesTheStepOfItsOwnScenarioAndWarnsOfARefusal) {
  // With over 40 replicas, the default bucket follows from the layout.
  const Json request{
      {"scenario", launch_scenario("gpus=96 global_batch=96 pp=2 cluster.node.nics=1 model.hidden=3072")},
      {"top", 2},
      {"simulations", 2}};
  const Json answer = to_json(plan(read_plan_request(request)));
  for (const Json& option : answer["options"])
    EXPECT_EQ(option["step_s"], simulated(option["scenario"], {.network_cost = false})["training"]["step_s"]);
  const Json refused = to_json(plan(read_plan_request({{"scenario", launch_scenario("gpus=3 tp=3 pp=1")}})));
  EXPECT_THAT(refused["warnings"].dump(), HasSubstr("will not start"));
  EXPECT_EQ(refused["best"]["launch"]["gaps"][0]["refused"], true);
}

// validate/checks/read_back.py does the same for many more.
TEST(LaunchSettings, ExplainReadsBackTheStepThatWasPlanned) {
  for (const auto& [job, told] : std::vector<std::pair<std::string, std::string>>{
           {"--model gpt-oss-20b --tp 2 --pp 2 --vpp 5 --ep 2 --precision fp8 --recompute selective", ""},
           {"--model gpt3-1.3b --tp 1 --pp 1 --sharding hybrid --set training.shard_group=4", ""},
           {"--model llama3-8b --framework torchtitan --tp 2 --pp 2 --vpp 4 --recompute full", ""},
           {"--model gpt3-1.3b --framework deepspeed --sharding zero2", "--model gpt3-1.3b --seq-len 1024"}}) {
    const std::string sizes = "--gpus 8 --seq-len 1024 --global-batch 8 --micro-batch 1 --top 1 --simulations 1";
    const Json best = Json::parse(command(fmt::format("plan --json --cluster dgx-h100 {} {}", sizes, job)).out)["best"];
    const Json& launch = best["launch"];
    std::string script;
    for (const auto& [name, value] : launch["env"].items())
      script += fmt::format("export {}={}\n", name, value.get<std::string>());
    script +=
        fmt::format("{} {}\n", launch["command"].get<std::string>(), fmt::join(launch["flags"].get<Names>(), " "));
    const Scratch scratch;
    std::string files = scratch.write("launch.sh", script);
    if (launch.contains("config")) files += " " + scratch.write("ds_config.json", launch["config"].dump());
    const Outcome read = command(fmt::format("explain --json --cluster dgx-h100 --forecast-gpus 8 {} {}", files, told));
    ASSERT_EQ(read.status, 0) << read.err;
    EXPECT_EQ(Json::parse(read.out)["predicted"]["step_s"], best["step_s"]) << script;
  }
}

}  // namespace
}  // namespace gradwire::test
