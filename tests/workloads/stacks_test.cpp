#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "tests/support.h"

namespace gradwire {
namespace {

// Without fragmentation, so that each part of the memory can be counted.
constexpr std::string_view kStackRun = R"({
  "cluster": {"from": "dgx-h100", "constants": {"software.fragmentation": 0, "software.expandable_fragmentation": 0}},
  "training": {"model": {"layers": 8, "hidden": 2048, "heads": 16, "kv_heads": 4, "ffn": 8192, "vocab": 32768,
                         "gated_mlp": true, "tied_embeddings": false},
               "gpus": 1, "seq_len": 4096, "global_batch": 2, "micro_batch": 1, "sharding": "none"}})";
constexpr double kStackTokens = 4096;
constexpr double kStackHidden = 2048;
constexpr double kStackKeys = 4 * 128;
constexpr double kStackFfn = 8192;
constexpr double kStackLogits = kStackTokens * 32768;
constexpr double kStackTables = 2 * 32768 * kStackHidden;
constexpr double kStackLayer = kStackHidden * (2 * kStackHidden + 2 * kStackKeys + 3 * kStackFfn);
constexpr double kStackParameters = 8 * kStackLayer + kStackTables;

// A result's `training`, with the figures that these tests compare.
struct StackResult {
  explicit StackResult(const test::Changes& changes, std::string_view scenario = kStackRun)
      : whole(test::run(scenario, changes)) {}

  double step() const { return whole["training"]["step_s"]; }
  double time(const char* part) const { return whole["training"]["breakdown_s"][part]; }
  double bytes(const char* part) const { return whole["training"]["memory_bytes"][part]; }
  double state() const { return bytes("weights") + bytes("gradients") + bytes("optimizer"); }
  bool fits() const { return whole["training"]["fits"]; }
  std::string warnings() const { return whole["warnings"].dump(); }

  Json whole;
};

TEST(Stacks, EachWayOfKeepingWeightsHasItsBytes) {
  const auto each = [](const test::Changes& changes) { return StackResult(changes).state() / kStackParameters; };
  EXPECT_NEAR(each({}), 2 + 2 + 4 + 8, 1e-6);
  EXPECT_NEAR(each({"training.weights=autocast"}), 4 + 4 + 8, 1e-6);
  EXPECT_NEAR(each({"training.weights=pure"}), 2 + 2 + 4, 1e-6);
  EXPECT_NEAR(each({"training.optimizer_state=bf16"}), 2 + 2 + 4 + 4, 1e-6);
  EXPECT_NEAR(each({"training.optimizer_state=8bit"}), 2 + 2 + 4 + 2, 1e-6);
  EXPECT_NEAR(each({"training.optimizer=muon"}), 2 + 2 + 4 + 4 + 4 * kStackTables / kStackParameters, 1e-6);
  EXPECT_GT(StackResult({"training.optimizer=muon"}).time("optimizer"), 2 * StackResult({}).time("optimizer"));
}

// The tensors that autograd lists in validate/measurements/h200-layers.
TEST(Stacks, AnEagerLayerSavesWhatPyTorchDoes) {
  const auto one_layer = [](const std::string& weights) {
    const auto saved = [&](const char* layers) {
      return StackResult({"training.framework=transformers", "training.weights=" + weights, layers})
          .bytes("activations");
    };
    return saved("training.model.layers=9") - saved("training.model.layers=8");
  };
  const double attention_and_mlp = 2 * (2 * kStackHidden + 2 * kStackKeys + 4 * kStackFfn);
  EXPECT_NEAR(one_layer("pure"), kStackTokens * (attention_and_mlp + 2 * (4 + 2 + 2) * kStackHidden), 2);
  const double norms_and_casts = (2 * (4 + 4) + 5 * 2) * kStackHidden;
  EXPECT_NEAR(one_layer("autocast"), kStackTokens * (attention_and_mlp + norms_and_casts) + 2 * kStackLayer, 2);
}

TEST(Stacks, LossesHoldTheirCopiesOfTheLogits) {
  const auto held = [](const char* loss) {
    const auto saved = [&](const char* vocab) {
      return StackResult({"training.framework=transformers", loss, vocab}).bytes("activations");
    };
    return (saved("training.model.vocab=524288") - saved("training.model.vocab=491520")) / kStackLogits;
  };
  EXPECT_NEAR(held("training.software.fused_loss=false"), 3 * 4, 1e-6);
  EXPECT_NEAR(held("training.software.compile=true"), 2 * 2, 1e-6);
  EXPECT_NEAR(held("training.software.chunked_loss=true"), 3 * 4 / 8.0, 1e-6);
}

// NVIDIA-NeMo/Automodel pull request 2609.
TEST(Stacks, OnlyAChunkedLossFitsFortyEightGibibytesOfLogits) {
  constexpr std::string_view kQwen = R"({"cluster": "dgx-h100", "training": {
    "model": {"layers": 36, "hidden": 2560, "heads": 32, "kv_heads": 8, "head_dim": 128, "ffn": 9728, "vocab": 151936,
              "gated_mlp": true, "tied_embeddings": true}, "framework": "fsdp", "gpus": 8, "micro_batch": 8,
    "global_batch": 64, "seq_len": 10600, "sharding": "zero3", "recompute": "full"}})";
  EXPECT_FALSE(StackResult({"training.software.fused_loss=false"}, kQwen).fits());
  const StackResult chunked({"training.software.chunked_loss=true"}, kQwen);
  EXPECT_TRUE(chunked.fits());
  EXPECT_LT(chunked.bytes("activations"), 48.0 * (1 << 30));
}

TEST(Stacks, LoraTrainsAndReducesOnlyItsAdapters) {
  const test::Changes all{"training.gpus=8", "training.global_batch=8", "training.software.overlap_gradients=false"};
  test::Changes frozen = all;
  frozen.emplace_back("training.lora.rank=8");
  const StackResult full(all);
  const StackResult lora(frozen);
  const double adapters = 8 * 8 * (6 * kStackHidden + 2 * kStackKeys + 3 * kStackFfn);
  EXPECT_NEAR(lora.bytes("optimizer"), 12 * adapters, 1);
  EXPECT_NEAR(lora.bytes("weights"), 2 * (kStackParameters + adapters), 1);
  EXPECT_LT(lora.time("compute"), full.time("compute"));
  EXPECT_LT(lora.time("data_parallel"), full.time("data_parallel") / 10);
}

// NVIDIA/Megatron-LM issue 525.
TEST(Stacks, VoltaHasNoFlashAttention) {
  constexpr std::string_view kGpt2 = R"({"cluster": {"node": {"gpu": "v100-sxm-32gb"}}, "training": {
    "model": {"layers": 36, "hidden": 1280, "heads": 20, "vocab": 50257}, "gpus": 1, "seq_len": 1024, "micro_batch": 4,
    "global_batch": 4, "sharding": "none"}})";
  const StackResult usual({}, kGpt2);
  EXPECT_FALSE(usual.fits());
  const StackResult asked({"training.attention=flash"}, kGpt2);
  EXPECT_EQ(asked.step(), usual.step());
  EXPECT_THAT(asked.warnings(), testing::HasSubstr("FlashAttention does not run"));
}

TEST(Stacks, TransformersHasNoPipeline) {
  EXPECT_THAT(test::refusal(kStackRun, {"training.framework=transformers", "training.gpus=2", "training.pp=2"}),
              testing::HasSubstr("no pipeline"));
}

TEST(Stacks, RecomputingHalfOfTheLayersCostsHalf) {
  const StackResult none({});
  const StackResult half({"training.recompute=full", "training.recompute_layers=4"});
  const StackResult all({"training.recompute=full"});
  EXPECT_NEAR(half.time("compute"), (none.time("compute") + all.time("compute")) / 2, 1e-6);
  EXPECT_LT(half.bytes("activations"), none.bytes("activations"));
  EXPECT_GT(half.bytes("activations"), all.bytes("activations"));
  EXPECT_THAT(StackResult({"training.recompute_layers=4"}).warnings(), testing::HasSubstr("changes nothing"));
}

TEST(Stacks, RecomputedNormsDropTheirOutputs) {
  const StackResult norms({"training.recompute=selective", R"(training.recompute_modules=["layernorm"])"});
  const StackResult attention({"training.recompute=selective", R"(training.recompute_modules=["core_attn"])"});
  const StackResult none({});
  EXPECT_NEAR(none.bytes("activations") - norms.bytes("activations"), (2 * 8 + 1) * 2 * kStackTokens * kStackHidden,
              2 * kStackTokens * kStackHidden);
  EXPECT_EQ(attention.bytes("activations"), none.bytes("activations"));
  EXPECT_GT(attention.step(), none.step());
}

TEST(Stacks, CudaGraphsFreeAStepFromItsHost) {
  const auto host = [](const char* graphs) {
    return StackResult({"training.software.launch_time=1ms", "cluster.constants.software.step_overhead=0", graphs})
        .time("host");
  };
  EXPECT_GT(host("training.software.cuda_graphs=none"), 0.1);
  EXPECT_EQ(host("training.software.cuda_graphs=full"), 0);
}

TEST(Stacks, AnUnpaddedOddVocabularyIsSlow) {
  const auto step = [](const char* framework, const char* vocab) { return StackResult({framework, vocab}).step(); };
  EXPECT_GT(step("training.framework=transformers", "training.model.vocab=50257"),
            1.2 * step("training.framework=transformers", "training.model.vocab=50304"));
  EXPECT_EQ(step("training.framework=megatron", "training.model.vocab=50257"),
            step("training.framework=megatron", "training.model.vocab=50304"));
}

TEST(Stacks, GathersAndReductionsMoveTheirOwnTypes) {
  const auto moving = [](const test::Changes& more) {
    test::Changes changes{"cluster.node.nic_rate=10Gb/s",
                          "cluster.nodes=2",
                          "training.gpus=16",
                          "training.global_batch=16",
                          "training.sharding=zero3",
                          "training.precision=fp8",
                          "training.software.overlap_gradients=false",
                          "training.software.overlap_parameters=false",
                          "training.software.call_jitter=0s"};
    changes.insert(changes.end(), more.begin(), more.end());
    return StackResult(changes).time("data_parallel");
  };
  // One reduction, and two gathers of all but the tables, which stay gathered for the backward pass.
  const auto bytes = [](double gathered, double reduced) {
    return gathered * (2 * kStackParameters - kStackTables) + reduced * kStackParameters;
  };
  const double usual = moving({"training.framework=fsdp"});
  EXPECT_NEAR(moving({"training.framework=torchtitan"}) / usual, bytes(2, 4) / bytes(2, 2), 0.01);
  EXPECT_NEAR(moving({"training.framework=fsdp", "training.software.fp8_gather=true"}) / usual,
              bytes(1, 2) / bytes(2, 2), 0.01);
}

TEST(Stacks, FullShardingHoldsItsRootAndTwoLayers) {
  const auto buffers = [](const char* vocab) {
    return StackResult({"training.gpus=8", "training.global_batch=16", "training.sharding=zero3", vocab})
        .bytes("buffers");
  };
  // Both tables are gathered. They are smaller than a layer, so the gradients that are being reduced stay the same.
  EXPECT_NEAR(buffers("training.model.vocab=16384") - buffers("training.model.vocab=8192"), 2 * 2 * 8192 * kStackHidden,
              1);
}

TEST(Stacks, OnlyAHostThatIsHeldBackIssuesItsGathersLate) {
  const auto gain_without_jitter = [](const char* framework) {
    test::Changes changes{"training.gpus=8", "training.global_batch=8", "training.sharding=zero3", framework};
    const double usual = StackResult(changes).step();
    changes.emplace_back("training.software.call_jitter=0s");
    return usual - StackResult(changes).step();
  };
  EXPECT_GT(gain_without_jitter("training.framework=fsdp"), 0);
  EXPECT_EQ(gain_without_jitter("training.framework=torchtitan"), 0);
}

TEST(Stacks, TensorParallelismGathersWhatItHasCast) {
  const auto moving = [](const char* precision) {
    const auto with_layers = [&](const char* layers) {
      // Each rank has a node of its own, so the bytes are counted on the fabric.
      const StackResult result({"cluster.nodes=2", "cluster.node.gpus=1", "cluster.node.nics=1",
                                "cluster.node.gpu=b200", "training.gpus=2", "training.tp=2",
                                "training.sequence_parallel=true", "nccl.env.NCCL_PROTO=Simple", precision, layers});
      return result.whole["training"]["fabric_bytes"].get<double>();
    };
    return with_layers("training.model.layers=9") - with_layers("training.model.layers=8");
  };
  // Each half of a layer gathers its input twice and a gradient once, and scatters two sums in 16 bits.
  const double plain = moving("training.precision=bf16");
  EXPECT_NEAR(moving("training.precision=fp8") / plain, (1 + 1 + 1 + 2 + 2) / 10.0, 0.005);
  EXPECT_NEAR(moving("training.precision=mxfp8") / plain, (1 + 1 + 2 + 2 + 2) / 10.0, 0.005);
}

TEST(Stacks, OnlyGpusBeforeBlackwellTransposeWhatTheyGather) {
  const auto other_kernels = [](const char* architecture) {
    const StackResult result(
        {R"(cluster.node.gpu={"from": "h100-sxm"})", architecture, "cluster.constants.gpu.kernel_latency=0",
         "cluster.constants.software.elementwise_efficiency=1", "training.gpus=2", "training.tp=2",
         "training.sequence_parallel=true", "training.precision=fp8", "training.software.overlap_tensor=none"});
    return result.whole["training"]["compute_s"]["other"].get<double>();
  };
  // Two micro-batches, eight layers and four linear layers, each reading and writing a byte for each value.
  const double bytes = 2 * 8 * 4 * 2 * kStackTokens * kStackHidden;
  EXPECT_NEAR(
      other_kernels("cluster.node.gpu.architecture=hopper") - other_kernels("cluster.node.gpu.architecture=blackwell"),
      bytes / (3350e9 * default_constants().number("gpu.memory_efficiency")), 1e-6);
}

TEST(Stacks, AChunkedLossWritesItsGradientAtOnce) {
  const auto other_kernels = [](const char* in_place) {
    const StackResult result({"cluster.constants.gpu.kernel_latency=0",
                              "cluster.constants.software.elementwise_efficiency=1",
                              "training.software.chunked_loss=true", in_place});
    return result.whole["training"]["compute_s"]["other"].get<double>();
  };
  // Each of two micro-batches is spared writing its softmax and reading it again.
  EXPECT_NEAR(
      other_kernels("training.software.in_place_loss=false") - other_kernels("training.software.in_place_loss=true"),
      2 * 2 * 2 * kStackLogits / (3350e9 * default_constants().number("gpu.memory_efficiency")), 1e-6);
}

TEST(Stacks, BucketsOfAGradientBufferTakeNoMemory) {
  const auto buffers = [](const char* bucket) {
    return StackResult({"training.gpus=8", "training.global_batch=16", bucket}).bytes("buffers");
  };
  EXPECT_EQ(buffers("training.software.bucket=10MB"), buffers("training.software.bucket=200MB"));
}

TEST(Stacks, AnActivationsInputCanBeSavedInEightBits) {
  const double saved = StackResult({}).bytes("activations") -
                       StackResult({"training.software.fp8_activation_input=true"}).bytes("activations");
  EXPECT_NEAR(saved, 8 * kStackTokens * 2 * kStackFfn, 1);
}

TEST(Stacks, AttentionsScratchTakesThePlaceOfWhatTheMlpSaved) {
  const auto peak = [](const char* ffn) {
    return StackResult({"training.attention=unfused", "training.recompute=full", "training.model.vocab=128", ffn})
        .bytes("activations");
  };
  // The scores' gradient, of 512 MiB, outweighs either MLP.
  EXPECT_NEAR(peak("training.model.ffn=2048"), peak("training.model.ffn=1024"), 1);
}

TEST(Stacks, AStageCanFreeWhatItHasSent) {
  const auto held = [](const char* frees) {
    return StackResult(
               {"training.gpus=4", "training.pp=4", "training.global_batch=8", "training.model.vocab=128", frees})
        .bytes("activations");
  };
  // The first of four stages has four micro-batches in flight.
  EXPECT_NEAR(held("training.software.frees_sent_output=false") - held("training.software.frees_sent_output=true"),
              4 * 2 * kStackTokens * kStackHidden, 1);
}

TEST(Stacks, EveryPassCostsTheHostsOverhead) {
  const auto step = [](const char* overhead) { return StackResult({overhead}).step(); };
  // Two micro-batches go forward and backward.
  EXPECT_NEAR(
      step("cluster.constants.software.pass_overhead=1000") - step("cluster.constants.software.pass_overhead=0"),
      4 * 1e-3, 1e-6);
}

TEST(Stacks, MegatronsBucketGrowsWithItsRanks) {
  const auto same_as = [](int gpus, double bytes) {
    test::Changes changes{"cluster.nodes=16", "training.gpus=" + std::to_string(gpus), "training.global_batch=128"};
    const Json usual = StackResult(changes).whole["scenario"];
    changes.push_back("training.software.bucket=" + std::to_string(static_cast<int64_t>(bytes)));
    return usual == StackResult(changes).whole["scenario"];
  };
  EXPECT_TRUE(same_as(8, 2 * 40e6));
  EXPECT_TRUE(same_as(128, 2 * 128e6));
}

TEST(Stacks, TheSlowestGpusTimeShowsAsStragglers) {
  const StackResult one({});
  const StackResult eight({"training.gpus=8", "training.global_batch=16"});
  EXPECT_NEAR(eight.time("compute"), one.time("compute"), 1e-6);
  constexpr double kLargestOfEightDraws = 1.424;
  EXPECT_NEAR(eight.time("stragglers") / eight.time("compute") / default_constants().number("gpu.speed_spread"),
              kLargestOfEightDraws, 0.03);
}

TEST(Stacks, OverlappingTensorCollectivesSavesOnlyPartOfThem) {
  const auto with_overlap = [](const char* overlap) {
    return StackResult({"training.model=llama3-70b", "training.framework=torchtitan", "training.software.compile=true",
                        "training.gpus=8", "training.tp=8", "training.sequence_parallel=true", "training.micro_batch=2",
                        overlap});
  };
  const StackResult blocking = with_overlap("training.software.overlap_tensor=none");
  const double saved = blocking.step() - with_overlap("training.software.overlap_tensor=full").step();
  EXPECT_GT(saved, 0);
  EXPECT_LT(saved, 0.7 * blocking.time("tensor_parallel"));
}

}  // namespace
}  // namespace gradwire
