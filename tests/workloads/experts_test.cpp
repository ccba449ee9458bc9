#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "io/files.h"
#include "io/scenario_reader.h"
#include "studies/layouts.h"
#include "tests/support.h"
#include "workloads/training/groups.h"
#include "workloads/training/stragglers.h"

namespace gradwire {
namespace {

using test::Changes;
using testing::HasSubstr;

// One sequence is 4096 x 2048 values of two bytes, and goes to 4 of 32 experts.
constexpr std::string_view kMixtureRun = R"({
  "cluster": {"from": "dgx-h100", "constants": {"gpu.speed_spread": 0}},
  "training": {"model": {"layers": 8, "hidden": 2048, "vocab": 128, "gated_mlp": true, "tied_embeddings": false,
                         "experts": 32, "top_k": 4, "expert_ffn": 1024},
               "gpus": 16, "ep": 16, "seq_len": 4096, "global_batch": 128, "expert_load_spread": 0,
               "software": {"dispatcher": "alltoall", "overlap_experts": false, "cuda_graphs": "full"}}})";
constexpr double kSequenceBytes = 4096 * 2048 * 2;

Json mixture(const Changes& changes) { return test::run(kMixtureRun, changes)["training"]; }
double mixture_step(const Changes& changes) { return mixture(changes)["step_s"]; }
double mixture_part(const Changes& changes, const char* part) { return mixture(changes)["breakdown_s"][part]; }
double mixture_memory(const Changes& changes, const char* part) { return mixture(changes)["memory_bytes"][part]; }

double sent_by_one_nic(const Changes& changes) {
  const Json result = test::simulated(test::scenario(kMixtureRun, changes), {.links = true});
  for (const Json& link : result["links"]) {
    if (link["link"] == "node 0 NIC 0 out") return link["bytes"];
  }
  return 0;
}

TEST(Experts, RanksAreInMegatronsOrder) {
  const TrainingRun run{.gpus = 256, .layout = {.tp = 4, .pp = 2, .ep = 16, .etp = 2, .sharding = Sharding::kZero1}};
  const auto shape = [&](ProcessGroup group) {
    return std::pair(shape_of(group, run).stride, shape_of(group, run).size);
  };
  EXPECT_EQ(shape(ProcessGroup::kExpertTensor), std::pair(1, 2));
  EXPECT_EQ(shape(ProcessGroup::kExpert), std::pair(2, 16));
  EXPECT_EQ(shape(ProcessGroup::kExpertRail), std::pair(8, 2 * 16 / 8));
  EXPECT_EQ(shape(ProcessGroup::kExpertShards), std::pair(2 * 16, 128 / (2 * 16)));
}

TEST(Experts, TheirOwnTensorDegreeFreesExpertParallelism) {
  const Changes split{"training.tp=2", "training.sequence_parallel=true"};
  EXPECT_THAT(test::refusal(kMixtureRun, split), HasSubstr("set etp to 1"));
  // Either way a GPU holds a sixteenth of the experts' weights.
  EXPECT_DOUBLE_EQ(mixture_memory({split[0], split[1], "training.etp=1"}, "weights"),
                   mixture_memory({split[0], split[1], "training.ep=8"}, "weights"));
  const test::Outcome recipe = test::command(
      "train --cluster dgx-h100 --gpus 256 --model qwen3-235b-a22b --tp 2 --pp 8 --ep 32 --vpp 1 --cp 1 --micro-batch "
      "1 --global-batch 128 --json");
  ASSERT_EQ(recipe.status, 0) << recipe.err;
  EXPECT_EQ(Json::parse(recipe.out)["scenario"]["training"]["etp"], 1);
}

TEST(Experts, DeepEpSendsATokenOnceToEachNode) {
  // Four transfers in each of 8 layers and 8 micro-batches. Half of what a GPU sends goes to the other node.
  const double one_copy = 4 * 8 * 8 * kSequenceBytes / 2;
  const double nodes_reached = 2 * (1 - 16.0 * 15 * 14 * 13 / (32 * 31 * 30 * 29));
  const double plain = sent_by_one_nic({});
  const double deepep = sent_by_one_nic({"training.software.dispatcher=deepep"});
  EXPECT_NEAR((plain - deepep) / one_copy, 4 - nodes_reached, 0.1);
  const Changes fp8{"training.software.dispatcher=deepep", "training.precision=fp8"};
  const double saved = sent_by_one_nic(fp8) - sent_by_one_nic({fp8[0], fp8[1], "training.software.fp8_dispatch=true"});
  EXPECT_NEAR(saved / one_copy, nodes_reached / 2 * (1 - (1 + 4.0 / 128) / 2), 0.03);
}

TEST(Experts, OverlapNeedsAnotherMicroBatchAndMegatronsConditions) {
  const std::string on = "training.software.overlap_experts=true";
  for (const Changes& obstacle : std::vector<Changes>{
           {"training.global_batch=16"}, {"training.recompute=full"}, {"training.pp=2", "training.ep=8"}}) {
    Changes overlapped = obstacle;
    overlapped.push_back(on);
    const Json result = test::run(kMixtureRun, overlapped);
    EXPECT_EQ(result["training"]["step_s"], mixture_step(obstacle));
    EXPECT_THAT(result["warnings"].dump(), HasSubstr("are not overlapped"));
  }
}

TEST(Experts, OverlapLeavesTheEndsExposedAndSlowsKernels) {
  for (const char* dispatcher : {"training.software.dispatcher=alltoall", "training.software.dispatcher=deepep"}) {
    const Json plain = mixture({dispatcher});
    const Json overlapped = mixture({dispatcher, "training.software.overlap_experts=true"});
    EXPECT_LT(overlapped["step_s"], plain["step_s"]);
    // The first forward and the last backward pass of the eight have no partner.
    EXPECT_GE(overlapped["breakdown_s"]["expert_parallel"],
              0.95 * plain["breakdown_s"]["expert_parallel"].get<double>() / 8);
    EXPECT_GT(overlapped["breakdown_s"]["overlap_slowdown"],
              2 * plain["breakdown_s"]["overlap_slowdown"].get<double>());
  }
}

TEST(Experts, TheGpuWaitsForTheHostUnlessTheWholeStepIsAGraph) {
  const Changes free_host{"training.software.cuda_graphs=partial",
                          R"(cluster.constants={"experts.block_launch_time": 400, "experts.expert_launch_time": 10,
                                                "software.pass_overhead": 0})"};
  // Half of the forward launches: the block's, and two GEMMs for each of two experts, in 8 layers and 8 micro-batches.
  const double stall = (400e-6 + 2 * 2 * 10e-6) / 2 * 8 * 8;
  EXPECT_NEAR(mixture_part(free_host, "host") - mixture_part({free_host[1]}, "host"), stall, 0.1 * stall);
}

TEST(Experts, TheBusiestRankSetsTheTimeButNotTheSavedActivations) {
  const Changes uneven{"training.expert_load_spread=0.3"};
  const double load = 1 + 0.3 / std::sqrt(2) * expected_largest_draw(16);
  EXPECT_NEAR(mixture_part(uneven, "expert_parallel") / mixture_part({}, "expert_parallel"), load, 0.05);
  EXPECT_LT(mixture_memory(uneven, "activations") / mixture_memory({}, "activations"), 1 + (load - 1) / 4);
}

TEST(Experts, RecomputingTheMixtureRepeatsItsTransfers) {
  const Changes again{"training.recompute=selective", "training.recompute_modules=[\"moe\"]"};
  EXPECT_NEAR(mixture_part(again, "expert_parallel") / mixture_part({}, "expert_parallel"), 6.0 / 4, 0.05);
  EXPECT_LT(mixture_memory(again, "activations"), mixture_memory({}, "activations") - 7 * 4 * kSequenceBytes);
}

// DeepSeek-V2-Lite under torchtitan in 2025, as reported in pytorch/torchtitan#1789 and #1993.
TEST(Experts, TorchtitansEagerCodeIsAsLargeAndAsSlowAsReported) {
  constexpr std::string_view kLite = R"({"cluster": "dgx-h100", "training": {
    "model": {"from": "deepseek-v2", "layers": 27, "hidden": 2048, "heads": 16, "ffn": 10944, "experts": 64, "expert_ffn": 1408,
              "mla": {"q_lora_rank": 0}},
    "framework": "fsdp", "software_year": 2025, "recompute": "selective", "micro_batch": 8, "global_batch": 64}})";
  const auto share_of_memory = [&](const Changes& changes) {
    const Json training = test::run(kLite, changes)["training"];
    return training["peak_memory_bytes"].get<double>() / training["gpu_memory_bytes"].get<double>();
  };
  EXPECT_THAT(share_of_memory({}), testing::AllOf(testing::Gt(0.85), testing::Lt(1)));
  EXPECT_GT(share_of_memory({"cluster=dgx-b200", "training.recompute=none"}), 1);
  const Json parallel = test::run(kLite, {"training.ep=8", "training.micro_batch=4", "training.global_batch=32"});
  EXPECT_NEAR(parallel["training"]["tokens_per_s"].get<double>() / 93e3, 1, 0.15);
}

TEST(Experts, TheLastChunkMakesRoomForTheOutputLayer) {
  const Changes deep{"training.model.layers=13", "training.pp=2", "training.vpp=2", "training.ep=8"};
  const auto chunks = [&](const std::string& change) {
    return mixture({deep[0], deep[1], deep[2], deep[3], change})["layout"]["layers_per_chunk"];
  };
  EXPECT_EQ(chunks("training.layers_per_stage=[8,5]"), Json({4, 4, 4, 1}));
  EXPECT_EQ(chunks("training.model.mtp_layers=3"), Json({4, 4, 4, 1}));
}

TEST(Experts, DualPipeKeepsTwoCopiesAndItsVFormOne) {
  const auto memory = [](const char* schedule, const char* part) {
    return mixture_memory({"training.pp=4", "training.ep=4", std::string("training.schedule=") + schedule}, part);
  };
  EXPECT_NEAR(memory("dualpipe", "weights") / memory("1f1b", "weights"), 2, 0.01);
  EXPECT_NEAR(memory("dualpipe", "optimizer") / memory("1f1b", "optimizer"), 1, 0.01);
  EXPECT_NEAR(memory("dualpipe-v", "weights") / memory("1f1b", "weights"), 1, 0.01);
  EXPECT_THAT(test::refusal(kMixtureRun, {"training.pp=4", "training.ep=4", "training.schedule=dualpipe",
                                          "training.global_batch=16"}),
              HasSubstr("at least 8; use 32"));
}

// The technical report gives 2.664M GPU-hours for pre-training.
TEST(Experts, DeepSeekV3TakesItsPublishedGpuHours) {
  const Json training = test::run(read_file("examples/deepseek-v3.json"))["training"];
  const double steps = 14.8e12 / (15360 * 4096);
  EXPECT_NEAR(training["step_s"].get<double>() * steps * 2048 / 3600 / 2.664e6, 1, 0.15);
  EXPECT_EQ(training["fits"], true);
}

TEST(Experts, JobsTakeEqualBlocksOfRacks) {
  const Changes racks{"cluster.from=gb200-nvl72", "training.gpus=128", "training.ep=32",
                      "training.software.dispatcher=hybridep"};
  const auto with = [&](const std::string& change) {
    return test::run(kMixtureRun, {racks[0], racks[1], racks[2], racks[3], change});
  };
  const double aligned = with("cluster.nvlink_domain=64")["training"]["step_s"];
  for (const char* nodes : {"cluster.nodes=32", "cluster.nodes=36"})
    EXPECT_NEAR(with(nodes)["training"]["step_s"], aligned, 0.01 * aligned) << nodes;
  const Json cramped = with("cluster.nodes=33");
  EXPECT_GT(cramped["training"]["step_s"], 1.2 * aligned);
  EXPECT_THAT(cramped["warnings"].dump(), HasSubstr("1 of the 4 expert-parallel groups straddle"));
}

TEST(Experts, NoStepBeatsItsLowerBound) {
  std::mt19937 random(7);
  const auto any = [&](const std::string& key, const std::vector<std::string>& values) {
    return "training." + key + "=" + values[random() % values.size()];
  };
  for (int round = 0; round < 24; ++round) {
    Changes changes =
        std::vector<Changes>{{"training.pp=1", "training.vpp=1"},
                             {"training.pp=2", "training.vpp=2"},
                             {"training.pp=2", "training.vpp=1", "training.schedule=dualpipe"},
                             {"training.pp=2", "training.vpp=1", "training.schedule=dualpipe-v"}}[round % 4];
    changes.insert(
        changes.end(),
        {"training.gpus=32", "training.micro_batch=1", "training.sharding=zero1", any("tp", {"1", "2"}),
         any("etp", {"1", "2"}), any("ep", {"2", "8"}), any("cp", {"1", "2"}),
         any("cp_method", {"ring", "all-gather", "all-to-all"}), any("sequence_parallel", {"true", "false"}),
         any("recompute", {"none", "selective", "full"}), any("framework", {"megatron", "torchtitan"}),
         any("software.dispatcher", {"alltoall", "deepep", "hybridep"}),
         any("software.overlap_experts", {"true", "false"}), any("software.grouped_experts", {"true", "false"}),
         any("software.cuda_graphs", {"none", "partial", "full"})});
    SCOPED_TRACE(testing::PrintToString(changes));
    const std::vector<LayoutCandidate> candidates =
        candidate_layouts(read_scenario(test::scenario(kMixtureRun, changes)), {});
    ASSERT_EQ(candidates.size(), 1);
    EXPECT_LE(candidates.front().least_sample_seconds() * 128, mixture_step(changes));
  }
}

TEST(ContextParallelism, EachMethodSendsItsOwnBytes) {
  // Between two ranks, in 8 layers. Queries, keys, values and the output are each as large as a rank's tokens.
  const double own = 8 * kSequenceBytes / 2;
  const auto sent = [](const char* method) {
    return sent_by_one_nic({"cluster.node.gpus=1", "cluster.node.nics=1", "training.gpus=2", "training.ep=1",
                            "training.cp=2", "training.global_batch=1", "training.model.experts=1",
                            "training.model.top_k=1", std::string("training.cp_method=") + method});
  };
  // A ring sends keys and values forward, and again with their gradients: 6. The all-gather sends the same. The
  // all-to-all sends half of four tensors each way: 4.
  EXPECT_NEAR((sent("all-gather") - sent("ring")) / own, 0, 0.2);
  EXPECT_NEAR((sent("ring") - sent("all-to-all")) / own, 6 - 4, 0.2);
  EXPECT_THAT(test::refusal(kMixtureRun, {"training.tp=8", "training.cp=4", "training.gpus=32", "training.ep=1",
                                          "training.cp_method=all-to-all"}),
              HasSubstr("attention heads"));
}

TEST(Jitter, FarBelowAClocksStepChangesNothing) {
  const Changes congested{"cluster.fabric={\"kind\": \"fat-tree\", \"nodes_per_leaf\": 1, \"oversubscription\": 8}",
                          "training.ep=8", "training.pp=2", "training.vpp=2"};
  Changes jittered = congested;
  jittered.emplace_back("training.jitter=0.00001");
  EXPECT_EQ(mixture_step(jittered), mixture_step(congested));
}

}  // namespace
}  // namespace gradwire
