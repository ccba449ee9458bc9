#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/model_reader.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

struct ConfigReading {
  Transformer model;
  std::string said;  // The warnings, or the refusal.
  bool is_refused = false;

  double parameters() const { return parameter_count(model); }
  bool is_trusted() const { return !is_refused && said.find("size may be wrong") == std::string::npos; }
};

ConfigReading read_config_text(std::string_view text) {
  static const test::Scratch kScratch;
  Fields training({{"model", kScratch.write("config.json", text)}}, "training");
  ConfigReading reading;
  try {
    Warnings warnings;
    reading.model = std::get<Transformer>(read_model(training, warnings).model);
    for (const Warning& warning : warnings) reading.said += warning.text + '\n';
  } catch (const InputError& error) {
    reading.said = error.what();
    reading.is_refused = true;
  }
  return reading;
}

ConfigReading read_config(const Json& config, const Json& changes = Json::object()) {
  Json changed = config;
  changed.update(changes);
  return read_config_text(changed.dump());
}

// Returns whether the reading was trusted.
bool expect_right_or_doubted(const Json& config, double count) {
  const ConfigReading reading = read_config(config);
  if (!reading.is_trusted()) return false;
  EXPECT_NEAR(reading.parameters() / count, 1, 0.02) << config.dump();
  return true;
}

TEST(HuggingFace, EveryModelOfTransformersIsRightOrDoubted) {
  const Json counts = read_json_file("tests/io/transformers_counts.json");
  const Json checked = embedded_json("workloads/data/transformers_defaults.json");
  int changes = 0;
  int trusted_changes = 0;
  for (const auto& [type, entry] : counts.items()) {
    const bool is_trusted = expect_right_or_doubted(entry["config"], entry["count"]);
    if (!checked.contains(type)) continue;
    // Doubting everything would pass too.
    EXPECT_TRUE(is_trusted) << type << ": " << read_config(entry["config"]).said;
    Json small = entry["small"];
    small["model_type"] = type;
    expect_right_or_doubted(small, entry["small_count"]);
    for (const Json& change : entry["changes"]) {
      Json changed = small;
      changed[change[0].get<std::string>()] = change[1];
      ++changes;
      trusted_changes += expect_right_or_doubted(changed, change[2]) ? 1 : 0;
    }
  }
  for (const auto& family : checked.items()) EXPECT_TRUE(counts.contains(family.key())) << family.key();
  EXPECT_GT(trusted_changes, 0.8 * changes);
  RecordProperty("trusted_changes", std::to_string(trusted_changes) + " of " + std::to_string(changes));
}

Json config_of(const char* type, int layers, int hidden, int ffn, int heads, int kv_heads, int vocab) {
  return {{"model_type", type},       {"num_hidden_layers", layers},  {"hidden_size", hidden},
          {"intermediate_size", ffn}, {"num_attention_heads", heads}, {"num_key_value_heads", kv_heads},
          {"vocab_size", vocab}};
}

void expect_published_size(const ConfigReading& reading, double billions) {
  ASSERT_TRUE(reading.is_trusted()) << reading.said;
  EXPECT_NEAR(reading.parameters() / 1e9 / billions, 1, 0.002);
}

TEST(HuggingFace, PublishedShapesHaveTheirPublishedSizes) {
  expect_published_size(read_config(config_of("ernie4_5_moe", 28, 2560, 12288, 20, 4, 103424),
                                    {{"moe_num_experts", 64}, {"moe_k", 6}, {"moe_num_shared_experts", 2}}),
                        21.83);
  expect_published_size(read_config(config_of("apertus", 32, 4096, 21504, 32, 8, 131072)), 8.05);

  Json types;
  for (int layer = 1; layer <= 80; ++layer) types.push_back(layer % 8 == 0 ? "full_attention" : "linear_attention");
  const ConfigReading minimax = read_config(config_of("minimax", 80, 6144, 9216, 64, 8, 200064),
                                            {{"head_dim", 128}, {"num_local_experts", 32}, {"layer_types", types}});
  expect_published_size(minimax, 456.1);
  EXPECT_THAT(minimax.said, AllOf(HasSubstr("no measurement"), HasSubstr("linear attention")));

  expect_published_size(
      read_config(config_of("nemotron_h", 52, 2688, 1856, 32, 2, 131072),
                  {{"hybrid_override_pattern", "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"},
                   {"moe_intermediate_size", 1856},
                   {"moe_shared_expert_intermediate_size", 3712},
                   {"n_routed_experts", 128},
                   {"mamba_num_heads", 64}}),
      31.58);
}

TEST(HuggingFace, Llama4HasASharedExpertAndChunks) {
  const ConfigReading scout = read_config(config_of("llama4_text", 48, 5120, 8192, 40, 8, 202048));
  expect_published_size(scout, 107.8);
  EXPECT_NEAR(model_flops(scout.model, 1).count() / 6, 16.1e9, 0.05e9);
  for (size_t layer = 0; layer < 48; ++layer)
    EXPECT_EQ(std::get<SelfAttention>(scout.model.decoder_layers[layer].mixer).chunk, layer % 4 == 3 ? 0 : 8192);
}

TEST(HuggingFace, ReadsWhatPythonWrites) {
  const std::string shape = config_of("llama", 2, 256, 512, 4, 4, 1000).dump();
  const ConfigReading reading = read_config_text(
      R"({"_name_or_path": "a\"NaN", "time_step_limit": [-Infinity, Infinity, NaN],)" + shape.substr(1));
  EXPECT_EQ(reading.said, "");
  EXPECT_EQ(reading.parameters(), 2 * (4 * 256 * 256 + 3 * 256 * 512) + 2 * 1000 * 256);
}

TEST(HuggingFace, AListPlacesTheExpertsAndAnErrorNamesIt) {
  Json config = config_of("mimo_v2_flash", 4, 256, 512, 4, 4, 1000);
  config.update({{"n_routed_experts", 8}, {"num_experts_per_tok", 2}});
  const ConfigReading reading = read_config(config, {{"moe_layer_freq", {0, 1, 0, 1}}});
  ASSERT_EQ(reading.model.decoder_layers.size(), 4);
  for (size_t layer = 0; layer < 4; ++layer)
    EXPECT_EQ(std::holds_alternative<Mlp>(reading.model.decoder_layers[layer].feed_forward), layer % 2 == 0);
  EXPECT_THAT(read_config(config, {{"moe_layer_freq", {0, 1}}}).said, HasSubstr("moe_layer_freq: [0,1]"));
  EXPECT_THAT(read_config(config, {{"moe_layer_interval", "2"}}).said, HasSubstr("moe_layer_interval"));
}

TEST(HuggingFace, EachLayerMayHaveItsOwnShape) {
  const Json blocks = Json::parse(R"([{"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 3}},
                                      {"attention": {"no_op": true}, "ffn": {"ffn_mult": 1.5}},
                                      {"attention": {"no_op": true}, "ffn": {"no_op": true}}])");
  const ConfigReading reading =
      read_config(config_of("nemotron-nas", 3, 512, 1, 8, 8, 1000), {{"block_configs", blocks}});
  const double attention = 512 * 64 * (8 + 2 * 2 + 8);
  EXPECT_EQ(reading.parameters(), attention + 3 * 512 * (1024 + 512) + 2 * 1000 * 512);
}

TEST(HuggingFace, DoubtsWhatItDoesNotKnow) {
  const Json llama = config_of("llama", 8, 1024, 4096, 8, 8, 32000);
  const auto doubt_of = [](const char* cause) { return AllOf(HasSubstr("size may be wrong"), HasSubstr(cause)); };
  EXPECT_EQ(read_config(llama, {{"rms_norm_eps", 1e-5}, {"top_k", 50}, {"use_cache", true}}).said, "");
  EXPECT_THAT(read_config(llama, {{"model_type", "newcomer"}}).said, doubt_of("newcomer"));
  EXPECT_THAT(read_config(llama, {{"model_type", nullptr}}).said, doubt_of("model_type is missing"));
  EXPECT_THAT(read_config(llama, {{"routed_expert_count", 64}}).said, doubt_of("routed_expert_count"));
  EXPECT_THAT(read_config(llama, {{"num_experts", 8}, {"num_experts_per_tok", 2}}).said, doubt_of("num_experts"));
  EXPECT_THAT(read_config(llama, {{"vision_config", {{"depth", 2}}}}).said,
              AllOf(doubt_of("towers"), Not(HasSubstr("depth"))));
  EXPECT_THAT(read_config({{"model_type", "llama"}}).said, HasSubstr("hidden_size is missing"));
}

}  // namespace
}  // namespace gradwire
