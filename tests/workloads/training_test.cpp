#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "io/model_reader.h"
#include "io/names.h"
#include "tests/support.h"
#include "workloads/training/failures.h"
#include "workloads/training/shares.h"

namespace gradwire {
namespace {

using test::Changes;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

// Its head is next to nothing and its GPUs are all alike, so that closed forms apply.
constexpr std::string_view kEvenRun = R"({
  "cluster": {"from": "dgx-a100",
              "constants": {"gpu.speed_spread": 0, "software.step_overhead": 0, "software.pass_overhead": 0}},
  "training": {"model": {"layers": 16, "hidden": 4096, "vocab": 128, "tied_embeddings": false}, "gpus": 16, "seq_len": 2048,
               "global_batch": 32, "sharding": "none"}})";
constexpr double kEvenLayerParameters = 12.0 * 4096 * 4096;
constexpr double kEvenParameters = 16 * kEvenLayerParameters + 2 * 128 * 4096;

Json trained(const Changes& changes) { return test::run(kEvenRun, changes)["training"]; }
double step_of(const Changes& changes) { return trained(changes)["step_s"]; }
double part_of(const Json& training, const char* part) { return training["breakdown_s"][part]; }
double memory_of(const Changes& changes, const char* part) { return trained(changes)["memory_bytes"][part]; }

Changes with(Changes changes, const Changes& more) {
  changes.insert(changes.end(), more.begin(), more.end());
  return changes;
}

double bubble_over_kernels(const Changes& changes) {
  const Json training = trained(with({"training.gpus=4", "training.pp=4", "training.global_batch=8"}, changes));
  return part_of(training, "pipeline_bubble") / part_of(training, "compute");
}

TEST(Training, BubblesFollowTheirSchedules) {
  const double plain = (4.0 - 1) / 8;
  EXPECT_NEAR(bubble_over_kernels({}), plain, 0.004);
  EXPECT_NEAR(bubble_over_kernels({"training.vpp=2"}), plain / 2, 0.004);
}

// Qi et al. (2024): with passes F, B and W, ZB-H1 is idle for (pp - 1) (F + B - W), and 1F1B for (pp - 1) (F + B + W).
TEST(Training, ZeroBubbleIsIdleAsLongAsItsPassesPredict) {
  const Changes changes{"training.gpus=4", "training.pp=4", "training.global_batch=8", "training.schedule=zero-bubble"};
  const Json training = test::simulated(test::scenario(kEvenRun, changes), {.timeline = true})["training"];
  std::map<std::string, double> pass_seconds;
  for (const Json& event : training["timeline"]["traceEvents"]) {
    if (event["ph"] == "X") pass_seconds.try_emplace(event["name"], event["dur"].get<double>() / 1e6);
  }
  const double idle = (4 - 1) * (pass_seconds.at("F0") + pass_seconds.at("B0") - pass_seconds.at("W0"));
  EXPECT_NEAR(part_of(training, "pipeline_bubble") / idle, 1, 0.02);
}

TEST(Training, AnExposedAllReduceTakesWhatTheCollectiveDoes) {
  const Json training = trained({"training.software.overlap_gradients=false", "training.software.bucket=100GB"});
  const std::string size = "collective.sizes=" + std::to_string(std::llround(2 * kEvenParameters));
  const double alone =
      test::time_us(R"({"cluster": {"from": "dgx-a100", "nodes": 2}, "collective": {}})", {size}) / 1e6;
  EXPECT_NEAR(part_of(training, "data_parallel") / alone, 1, 0.01);
  EXPECT_NEAR(training["communication"]["step_s"].get<double>() / alone, 1, 0.01);
}

TEST(Training, OverlapHidesTransfersAndSlowsKernels) {
  const Json exposed = trained({"training.software.overlap_gradients=false"});
  const Json hidden = trained({});
  EXPECT_LT(part_of(hidden, "data_parallel"), part_of(exposed, "data_parallel") / 4);
  EXPECT_NEAR(part_of(exposed, "overlap_slowdown"), 0, 1e-6);
  EXPECT_GT(part_of(hidden, "overlap_slowdown"), 1e-3);
}

TEST(Training, ShardingDividesTheStateAsZeroDoes) {
  const std::map<std::string, std::array<double, 3>> bytes_per_parameter{{"none", {2, 2, 12}},
                                                                         {"zero1", {2, 2, 12.0 / 16}},
                                                                         {"zero2", {2, 2.0 / 16, 12.0 / 16}},
                                                                         {"zero3", {2.0 / 16, 2.0 / 16, 12.0 / 16}},
                                                                         {"hybrid", {2.0 / 8, 2.0 / 8, 12.0 / 8}}};
  for (const auto& [sharding, expected] : bytes_per_parameter) {
    const Json memory = trained({"training.sharding=" + sharding})["memory_bytes"];
    EXPECT_NEAR(memory["weights"], expected[0] * kEvenParameters, 1) << sharding;
    EXPECT_NEAR(memory["gradients"], expected[1] * kEvenParameters, 1) << sharding;
    EXPECT_NEAR(memory["optimizer"], expected[2] * kEvenParameters, 1) << sharding;
  }
}

// Korthikanti et al. (2022): a layer keeps sbh (34 + 5 as/h) bytes, 34 sbh without its scores, and 2 sbh if recomputed.
TEST(Training, ActivationsFollowThePublishedCount) {
  const double sbh = 2048.0 * 4096;
  const auto per_layer = [](const Changes& changes) {
    const Changes old = with({"training.attention=unfused", "training.software.dropout=true"}, changes);
    return (memory_of(with(old, {"training.model.layers=32"}), "activations") - memory_of(old, "activations")) / 16;
  };
  EXPECT_NEAR(per_layer({}) / sbh, 34 + 5 * 32 * 2048 / 4096.0, 0.01);
  EXPECT_NEAR(per_layer({"training.recompute=selective"}) / sbh, 34, 0.01);
  EXPECT_NEAR(per_layer({"training.recompute=selective", "training.tp=4"}) / sbh, 10 + 24.0 / 4, 0.01);
  EXPECT_NEAR(per_layer({"training.recompute=selective", "training.tp=4", "training.sequence_parallel=true"}) / sbh,
              34.0 / 4, 0.01);
  EXPECT_NEAR(per_layer({"training.recompute=full"}) / sbh, 2, 0.01);
}

TEST(Training, ZeroThreeMovesTheModelThreeTimesForEachMicroBatch) {
  const double bytes =
      trained({"training.sharding=zero3", "nccl.env.NCCL_ALGO=Ring", "nccl.env.NCCL_PROTO=Simple"})["fabric_bytes"];
  // A ring leaves each of 2 nodes once with 15/16 of the buffer, for each of 2 micro-batches. The rest is headers.
  EXPECT_NEAR(bytes / (2 * kEvenParameters * 3 * 2 * 15 / 16 * 2), 1.01, 0.01);
}

TEST(Training, StageToStageBytesShowOnTheLinks) {
  const Json scenario = test::scenario(
      kEvenRun, {"training.gpus=32", "training.tp=4", "training.pp=2", "training.ep=2", "training.model.experts=4",
                 "cluster.fabric.kind=leaf-spine", "cluster.fabric.nodes_per_leaf=2", "cluster.fabric.routing=ideal"});
  const Json result = test::simulated(scenario, {.links = true});
  // Each stage has a leaf to itself, so only activations and their gradients go up to the spines.
  double up = 0;
  for (const Json& link : result["links"]) {
    if (link["link"].get<std::string>().ends_with("uplinks out")) up += link["bytes"].get<double>();
  }
  EXPECT_NEAR(up / (2 * 32.0 * 2048 * 4096 * 2), 1.01, 0.01);
}

TEST(Training, OffloadCrossesPcieAndFreesTheGpu) {
  const Json training = trained({"training.gpus=1", "training.global_batch=1", "training.offload=[\"optimizer\"]"});
  EXPECT_EQ(training["memory_bytes"]["optimizer"], 0);
  // Gradients leave and weights come back, over PCIe 4 at no more than 32 GB/s.
  EXPECT_GT(part_of(training, "offload"), 2 * 2 * kEvenParameters / 32e9);
}

TEST(Training, RandomLayoutsAddUpAndRespectEveryLink) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same draws each time.
  const auto any = [&](const std::string& key, const Changes& values) {
    return "training." + key + "=" + values[random() % values.size()];
  };
  for (int round = 0; round < 14; ++round) {
    const Changes pipelines =
        std::vector<Changes>{{}, {"training.pp=2"}, {"training.pp=2", "training.vpp=3"}}[random() % 3];
    const Changes changes = with(
        pipelines, {"training.model.layers=7", "training.model.experts=8", "training.model.dense_layers=1",
                    "training.global_batch=16", any("tp", {"1", "2"}), any("cp", {"1", "2"}),
                    any("ep", {"1", "2", "4"}), any("sharding", {"none", "zero1", "zero2", "zero3", "hybrid"}),
                    any("recompute", {"none", "selective", "full"}), any("sequence_parallel", {"true", "false"}),
                    any("framework", {"megatron", "megatron-deepspeed", "deepspeed", "fsdp", "ddp", "other"}),
                    any("software_year", {"2021", "2026"}),
                    any("offload", {"[]", "[]", "[\"optimizer\",\"activations\"]"}), any("jitter", {"0", "0.05"})});
    SCOPED_TRACE(testing::PrintToString(changes));
    const Json result = test::simulated(test::scenario(kEvenRun, changes), {.links = true});
    const Json& training = result["training"];
    double sum = 0;
    for (const Json& part : training["breakdown_s"]) {
      EXPECT_GE(part, 0);
      sum += part.get<double>();
    }
    EXPECT_NEAR(sum, training["step_s"], 1e-9);
    EXPECT_THAT(training["mfu"].get<double>(), AllOf(testing::Gt(0), testing::Lt(1)));
    EXPECT_THAT(training.dump(), testing::Not(HasSubstr("null")));
    EXPECT_NE(training["bottleneck"], "");
    for (const Json& link : result["links"]) EXPECT_LE(link["utilisation"], 1 + 1e-9) << link;
    const double unfolded = test::run(kEvenRun, with(changes, {"shortcuts.fold=false"}))["training"]["step_s"];
    EXPECT_NEAR(unfolded / sum, 1, 1e-4);
  }
}

TEST(Training, ExpertsNeedNoTensorParallelism) {
  const Changes experts{"training.model.experts=8", "training.ep=8"};
  EXPECT_GT(part_of(trained(with(experts, {"training.software.overlap_experts=false"})), "expert_parallel"), 0);
  EXPECT_GT(step_of(with(experts, {"training.expert_load_spread=0.5"})),
            step_of(with(experts, {"training.expert_load_spread=0"})) * 1.1);
}

TEST(Training, EveryoneWaitsForASlowGpu) {
  const Json slow = trained({R"(cluster.faults=[{"kind":"slow-gpu","rank":5,"factor":0.8}])"});
  EXPECT_NEAR(part_of(slow, "stragglers") / part_of(slow, "compute"), 1 / 0.8 - 1, 1e-6);
  EXPECT_NEAR(slow["step_s"].get<double>() / step_of({}), 1 / 0.8, 0.02);
}

TEST(Training, JitterIsSeeded) {
  const double first = step_of({"training.jitter=0.05", "seed=1"});
  EXPECT_EQ(first, step_of({"training.jitter=0.05", "seed=1"}));
  EXPECT_NE(first, step_of({"training.jitter=0.05", "seed=2"}));
  EXPECT_GT(first, step_of({}));
}

TEST(Training, FasterGpusTakeMoreLayersOrMoreOfTheBatch) {
  const Changes mixed{R"(cluster={"groups":[{"from":"dgx-h100"},{"from":"dgx-a100"}]})", "training.global_batch=256"};
  const Json by_batch = trained(mixed);
  const Json& shares = by_batch["layout"]["batch_per_replica"];
  EXPECT_EQ(8 * (shares.front().get<int>() + shares.back().get<int>()), 256);
  // An even split leaves the slower GPUs 16 sequences each.
  EXPECT_NEAR(by_batch["even_split"]["gain"].get<double>() * shares.back().get<double>() / 16, 1, 0.15);
  const Json by_layers = trained(with(mixed, {"training.pp=2"}));
  EXPECT_GT(by_layers["layout"]["layers_per_stage"][0], 10);
  EXPECT_GT(by_layers["even_split"]["gain"], 1.3);
}

TEST(Training, SharesStopAtWhatFits) {
  const auto load = [](int taker, int64_t share) {
    return ShareCost{share / (taker == 0 ? 3.0 : 1.0), taker == 1 || share <= 10};
  };
  EXPECT_THAT(share_out(8, 2, 1, load), testing::ElementsAre(6, 2));
  EXPECT_THAT(share_out(20, 2, 1, load), testing::ElementsAre(10, 10));
}

TEST(Training, DaysAndDollarsFollowTheStep) {
  const Changes priced{"training.tokens=1B", "cluster.price_per_node_hour=30"};
  const Json plain = trained(priced);
  const double days = 1e9 / (32 * 2048) * plain["step_s"].get<double>() / 86400;
  EXPECT_NEAR(plain["days"], days, 1e-9);
  EXPECT_NEAR(plain["cost_usd"], days * 24 * 2 * 30, 1e-6);

  const Json failing = trained(with(priced, {"training.failures.node_mtbf=2days"}));
  EXPECT_NEAR(failing["days"].get<double>() * failing["failures"]["goodput"].get<double>(), days, 1e-9);
  EXPECT_EQ(failing["failures"]["mtbf_s"], 86400);

  const Json owned = trained(with(
      priced,
      {R"(training.owned={"node_price":87660,"years":1,"utilisation":0.5,"spares":0.1,"switch_price":0,"cable_price":0,"optic_price":0,"host_watts":1800,"switch_watts":0,"pue":1.2,"price_per_kwh":0.1})"}));
  // For each node: USD 87,660 and a tenth over 4,383 hours, and 8 x 400 + 1,800 W.
  EXPECT_NEAR(owned["cost_usd"], days * 24 * 2 * (22 + 5 * 1.2 * 0.1), 1e-6);
  EXPECT_EQ(owned["pricing"]["cost_usd"]["on-demand"], plain["cost_usd"]);
}

TEST(Training, GoodputMatchesPlayingTheFailuresOut) {
  const Failures failures{.mean_time_between = 10000, .restart = 600, .checkpoint = 50};
  const double interval = failures.best_interval();
  // Daly's second-order estimate.
  EXPECT_NEAR(interval, std::sqrt(2 * 50 * 10000.0) - 2 * 50 / 3.0, 2);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same draws each time.
  std::exponential_distribution<double> until_failure(1 / failures.mean_time_between);
  double elapsed = 0;
  double kept = 0;
  for (int failure = 0; failure < 100000; ++failure) {
    const double up = until_failure(random);
    elapsed += up;
    kept += interval * std::floor(std::max(0.0, up - failures.restart) / (interval + failures.checkpoint));
  }
  EXPECT_NEAR(failures.goodput(interval), kept / elapsed, 0.003);
}

TEST(Training, TheBestIntervalHoldsAtTheExtremes) {
  // Young's first-order estimate for a cheap checkpoint, and the mean time between failures for a very dear one.
  EXPECT_NEAR((Failures{.mean_time_between = 1e12, .checkpoint = 1e-3}.best_interval()) / std::sqrt(2e9), 1, 1e-6);
  EXPECT_DOUBLE_EQ((Failures{.mean_time_between = 1, .checkpoint = 1e7}.best_interval()), 1);
}

TEST(Training, ALayoutThatDoesNotFitIsStillSimulated) {
  const Json result = test::run(kEvenRun, {"training.micro_batch=32", "training.global_batch=512"});
  EXPECT_EQ(result["training"]["fits"], false);
  EXPECT_THAT(result["warnings"].dump(), ContainsRegex("does not fit.* GiB too much"));
}

TEST(Training, TheIntervalWidensWhereNothingWasValidated) {
  const auto width = [](const Json& result) {
    return result["training"]["step_range_s"][1].get<double>() / result["training"]["step_range_s"][0].get<double>();
  };
  const Json faulty = test::run(kEvenRun, {R"(cluster.faults=[{"kind": "slow-nic", "node": 0, "factor": 0.99}])"});
  EXPECT_GT(width(faulty), width(test::run(kEvenRun)) * 1.05);
  EXPECT_THAT(faulty["warnings"].dump(), HasSubstr("interval is widened"));
}

TEST(Training, TheIntervalWidensWithWhatIsNotKernels) {
  const auto width = [](const Json& training) {
    return std::log(training["step_range_s"][1].get<double>() / training["step_range_s"][0].get<double>());
  };
  const Changes alone{"training.gpus=1", "training.global_batch=1", "training.software.launch_time=0s"};
  const Json stalled = trained(with(alone, {"cluster.constants.software.step_overhead=100000"}));
  const double share = 0.1 / stalled["step_s"].get<double>();
  EXPECT_NEAR(width(stalled) / width(trained(alone)), (1 - share) + 4 * share, 1e-3);
}

TEST(Training, ImpossibleLayoutsNameTheKeyAndTheNearestFix) {
  const auto refusal = [](const Changes& changes) { return test::refusal(kEvenRun, changes); };
  EXPECT_THAT(refusal({"training.gpus=1472", "training.tp=8", "training.pp=8"}),
              AllOf(HasSubstr("training.global_batch: 32"), HasSubstr("dp is 23"), HasSubstr("23 or 46")));
  EXPECT_THAT(refusal({"training.tp=3"}), AllOf(HasSubstr("training.tp: 3"), HasSubstr("2 or 4")));
  EXPECT_THAT(refusal({"training.pp=3"}), AllOf(HasSubstr("training.gpus: 16"), HasSubstr("15 or 18")));
  EXPECT_THAT(refusal({"training.ep=2"}), HasSubstr("no experts"));
  EXPECT_THAT(refusal({"training.vpp=2"}), HasSubstr("needs a pipeline"));
  EXPECT_THAT(refusal({"training.pp=2", "training.layers_per_stage=[8,9]"}), HasSubstr("add up to 16"));
  EXPECT_THAT(refusal({"training.precision=fp8"}), AllOf(HasSubstr("no fp8 units"), HasSubstr("use bf16")));
  EXPECT_THAT(refusal({"training.microbatch=2"}), HasSubstr("micro_batch"));
  EXPECT_THAT(refusal({"training.model=lama3-70b"}), HasSubstr("llama3-70b"));
  EXPECT_THAT(refusal({"training.global_batch=4194304"}), AllOf(HasSubstr("counts sequences"), HasSubstr("use 2048")));
}

TEST(Training, PresetsHaveThePublishedSizes) {
  const std::map<std::string, double> published{
      {"gpt3-175b", 175e9},       {"llama2-7b", 6.74e9},  {"llama3-405b", 405e9}, {"mixtral-8x7b", 46.7e9},
      {"qwen3-235b-a22b", 235e9}, {"deepseek-v2", 236e9}, {"resnet-50", 25.6e6},  {"vgg-19", 143.7e6}};
  size_t checked = 0;
  for (const DescribedModel& model : model_presets()) {
    if (!published.contains(model.name)) continue;
    EXPECT_NEAR(parameter_count(model.model) / published.at(model.name), 1, 0.005) << model.name;
    ++checked;
  }
  EXPECT_EQ(checked, published.size());
}

TEST(Training, ReadsHuggingFaceConfigs) {
  const test::Scratch scratch;
  const auto parameters = [&](std::string_view config) {
    return trained({"training.model=" + scratch.write("config.json", config)})["parameters"].get<double>();
  };
  EXPECT_EQ(parameters(
                R"({"model_type": "gpt2", "n_embd": 256, "n_head": 4, "n_layer": 2, "vocab_size": 1000, "top_k": 50})"),
            2 * 12 * 256 * 256 + 1000 * 256);
  const double attention = 256 * 128 * (4 + 2 * 2 + 4);
  EXPECT_EQ(
      parameters(
          R"({"text_config": {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128, "num_hidden_layers": 2,
      "intermediate_size": 999, "vocab_size": 1000, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}})"),
      2 * (attention + 8 * 256 + 8 * 3 * 256 * 64) + 2 * 1000 * 256);
  const std::string path = scratch.write("t5.json", R"({"is_encoder_decoder": true})");
  EXPECT_THAT(test::refusal(kEvenRun, {"training.model=" + path}),
              AllOf(HasSubstr(path), HasSubstr("is_encoder_decoder")));
}

TEST(Training, TheTimelineSpansTheStepWithoutOverlapInAThread) {
  const Json training =
      test::simulated(test::scenario(kEvenRun, {"training.pp=2", "training.tp=2"}), {.timeline = true})["training"];
  std::map<int, double> thread_end;
  double end = 0;
  for (const Json& event : training["timeline"]["traceEvents"]) {
    if (event["ph"] != "X") continue;
    double& last = thread_end[event["tid"]];
    EXPECT_GE(event["ts"].get<double>(), last - 1e-6);
    last = event["ts"].get<double>() + event["dur"].get<double>();
    end = std::max(end, last);
  }
  EXPECT_NEAR(end / 1e6, training["step_s"], 1e-8);
}

TEST(Training, SkippingMicroBatchesIsWithinOnePercentOfPlayingThemAll) {
  std::mt19937 random(5);
  for (const int pp : {1, 4}) {
    const Changes changes{"seed=" + std::to_string(random()),
                          R"(cluster.fabric={"routing": "ecmp", "nodes_per_leaf": 1, "oversubscription": 2})",
                          R"(cluster.faults=[{"kind": "slow-nic", "node": 1, "factor": 0.5}])",
                          "training.jitter=0.03",
                          "shortcuts.lockstep=false",
                          "training.tp=2",
                          "training.pp=" + std::to_string(pp),
                          "training.global_batch=32768"};
    const Json skipping = test::run(kEvenRun, changes);
    const Json whole = test::run(kEvenRun, with(changes, {"shortcuts.skip_periods=false"}));
    ASSERT_EQ(skipping["folding"]["skipped_periods"], true);
    ASSERT_EQ(whole["folding"]["skipped_periods"], false);
    const double step = whole["training"]["step_s"];
    EXPECT_NEAR(skipping["training"]["step_s"].get<double>() / step, 1, 0.01);
    double sum = 0;
    for (const auto& [part, time] : skipping["training"]["breakdown_s"].items()) {
      EXPECT_NEAR(time.get<double>(), part_of(whole["training"], part.c_str()), 0.02 * step) << part;
      sum += time.get<double>();
    }
    EXPECT_NEAR(sum, skipping["training"]["step_s"].get<double>(), 1e-9);
  }
}

TEST(Training, TheEndStagesGiveUpALayerForTheEmbeddings) {
  EXPECT_THAT(even_layers(80, 8, true), testing::ElementsAre(9, 10, 10, 10, 10, 11, 11, 9));
  EXPECT_THAT(even_layers(14, 4, true), testing::ElementsAre(3, 4, 4, 3));
}

}  // namespace
}  // namespace gradwire
