#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <nlohmann/json.hpp>

#include "io/model_reader.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::HasSubstr;

constexpr std::string_view kLongRun = R"({
  "cluster": {"from": "dgx-h100"},
  "training": {"model": {"layers": 4, "hidden": 2048, "heads": 16, "ffn": 4096, "vocab": 1024, "gated_mlp": true},
               "gpus": 8, "seq_len": 16384, "global_batch": 8, "tp": 1, "pp": 1, "cp": 1, "micro_batch": 1,
               "sharding": "none", "recompute": "none"}})";
constexpr const char* kMamba =
    R"(training.model.linear_attention={"kind":"mamba2","heads":64,"key_heads":8,"key_dim":128,"value_dim":64})";

Json long_run(const test::Changes& changes) { return test::run(kLongRun, changes)["training"]; }

Transformer shape_with(const test::Changes& changes) {
  Fields training(test::scenario(kLongRun, changes)["training"], "training");
  Warnings warnings;
  return std::get<Transformer>(read_model(training, warnings).model);
}

TEST(Layers, TwoLayersOfOnePartCostWhatOneOfBothDoes) {
  const Json whole = long_run({});
  const Json halves =
      long_run({"training.model.layers=8", R"(training.model.pattern=[{"feed_forward":"none"},{"mixer":"none"}])"});
  EXPECT_EQ(halves["parameters"], whole["parameters"]);
  EXPECT_NEAR(halves["step_s"].get<double>() / whole["step_s"].get<double>(), 1, 0.01);
  EXPECT_NEAR(halves["memory_bytes"]["activations"].get<double>() / whole["memory_bytes"]["activations"].get<double>(),
              1, 0.001);
}

TEST(Layers, KeysSeenAgreeWithCountingTheMask) {
  constexpr int kTokens = 1000;
  for (const int limit : {1, 128, 300, 1000, 4096}) {
    double in_window = 0;
    double in_chunk = 0;
    // A query counts half of its own key, as in half a square.
    for (int query = 0; query < kTokens; ++query) {
      in_window += std::min<double>(query + 0.5, limit);
      in_chunk += query % limit + 0.5;
    }
    EXPECT_NEAR(keys_seen({.window = limit}, kTokens), in_window / kTokens, 1e-9);
    EXPECT_NEAR(keys_seen({.chunk = limit}, kTokens), in_chunk / kTokens, 1e-9);
    EXPECT_NEAR(keys_seen({.indexer = Indexer{.top_k = limit}}, kTokens), in_window / kTokens, 1e-9);
  }
}

TEST(Layers, AWindowSavesTimeOnlyInItsLayers) {
  const double full = long_run({})["step_s"];
  const double all = long_run({"training.model.window=128"})["step_s"];
  const double half = long_run({"training.model.window=128", "training.model.full_attention_every=2"})["step_s"];
  EXPECT_LT(all, 0.8 * full);
  EXPECT_NEAR(half / ((full + all) / 2), 1, 0.02);
  EXPECT_EQ(long_run({"training.model.window=16384"})["step_s"], full);
  EXPECT_LT(long_run({"training.model.chunk=1024"})["step_s"], 0.8 * full);
}

TEST(Layers, QueryAndKeyNormsSaveTheirInputs) {
  const Json plain = long_run({});
  const Json normed = long_run({"training.model.qk_norm=true"});
  EXPECT_GT(normed["step_s"], plain["step_s"]);
  const double queries_and_keys = 4 * 16384.0 * 2 * 2048 * 2;
  EXPECT_NEAR(normed["memory_bytes"]["activations"].get<double>() - plain["memory_bytes"]["activations"].get<double>(),
              queries_and_keys, 1);
}

TEST(Layers, LinearAttentionTakesAsLongForAnyLengthOfSequence) {
  const double one_long = long_run({kMamba})["step_s"];
  const double four_short =
      long_run({kMamba, "training.seq_len=4096", "training.micro_batch=4", "training.global_batch=32"})["step_s"];
  EXPECT_NEAR(one_long / four_short, 1, 1e-6);
  const double mixer = 2048 * (2 * 64 * 64 + 2 * 8 * 128 + 64) + 64 * 64 * 2048;
  EXPECT_EQ(parameter_count(shape_with({kMamba})), 4 * (mixer + 3 * 2048 * 4096) + 2 * 1024 * 2048);
  EXPECT_THAT(test::run(kLongRun, {kMamba})["warnings"].dump(), HasSubstr("layers with Mamba-2"));
}

TEST(Layers, LinearAttentionSharesOutItsHeads) {
  const double whole = long_run({kMamba})["memory_bytes"]["activations"];
  for (const char* split : {"training.cp=4", "training.tp=4"})
    EXPECT_NEAR(
        long_run({kMamba, split, "training.sequence_parallel=true"})["memory_bytes"]["activations"].get<double>() /
            whole,
        0.25, 0.02)
        << split;
  EXPECT_THAT(test::refusal(kLongRun, {kMamba, "training.model.linear_attention.heads=12", "training.tp=8"}),
              HasSubstr("12"));
}

TEST(Layers, APatternRepeatsAndIsChecked) {
  const Transformer model = shape_with({R"(training.model.pattern=[{"repeats":2,"ffn":512},{"kv_heads":2}])"});
  for (size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(std::get<Mlp>(model.decoder_layers[i].feed_forward).width, i == 2 ? 4096 : 512);
    EXPECT_EQ(std::get<SelfAttention>(model.decoder_layers[i].mixer).kv_heads, i == 2 ? 2 : 16);
  }
  const auto refusal = [](const std::string& entry) {
    return test::refusal(kLongRun, {"training.model.pattern=[" + entry + "]"});
  };
  EXPECT_THAT(refusal(R"({"mixer":"linear"})"), HasSubstr("linear_attention"));
  EXPECT_THAT(refusal(R"({"feed_forward":"experts"})"), HasSubstr("give their number"));
  EXPECT_THAT(refusal(R"({"mixer":"none","feed_forward":"none"})"), HasSubstr("a layer needs"));
  EXPECT_THAT(refusal(R"({"mixer":"none","window":8})"), HasSubstr("only attention"));
  EXPECT_THAT(refusal(R"({"window":8,"chunk":8})"), HasSubstr("not both"));
}

TEST(Layers, AResolvedShapeIsTheSameModel) {
  for (const DescribedModel& preset : model_presets()) {
    if (!is_transformer(preset.model)) continue;
    Warnings warnings;
    Fields written({{"model", {{"from", preset.name}}}}, "training");
    read_model(written, warnings);
    Fields resolved(written.finish(), "training");
    const Model again = read_model(resolved, warnings).model;
    EXPECT_TRUE(std::get<Transformer>(again).decoder_layers == std::get<Transformer>(preset.model).decoder_layers)
        << preset.name;
  }
}

TEST(Layers, MixedPresetsHaveThePublishedSizes) {
  // Of the language model, in billions.
  std::map<std::string, double> published{{"kimi-k2", 1026},          {"gpt-oss-120b", 116.83},
                                          {"gpt-oss-20b", 20.91},     {"llama4-scout", 107.8},
                                          {"llama4-maverick", 400.7}, {"gemma3-1b", 1.0},
                                          {"gemma3-4b", 3.88},        {"gemma3-12b", 11.77},
                                          {"gemma3-27b", 27.01},      {"qwen3-next-80b-a3b", 79.67},
                                          {"nemotron-h-56b", 56.32}};
  for (const DescribedModel& preset : model_presets()) {
    if (const auto size = published.extract(preset.name)) {
      EXPECT_NEAR(parameter_count(preset.model) / 1e9 / size.mapped(), 1, 0.002) << preset.name;
    }
  }
  EXPECT_TRUE(published.empty());
}

}  // namespace
}  // namespace gradwire
