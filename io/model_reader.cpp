#include "io/model_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/import/hugging_face.h"
#include "io/names.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

constexpr Range kWidths{1, 1 << 22};
constexpr Range kWidthsOrZero{0, 1 << 22};

const Json& presets() {
  static const Json kPresets = embedded_json("workloads/data/models.json");
  return kPresets;
}

Json with_changes(Json base, Json changes) {
  changes.erase("from");
  merge_into(base, changes);
  return base;
}

Json preset_shape(const std::string& name) {
  const Json& preset = presets()[name];
  return preset.contains("from") ? with_changes(preset_shape(preset["from"]), preset) : preset;
}

// Also turns `name` into the preset's own spelling.
Json named_shape(Fields& owner, std::string_view key, std::string& name, Warnings& warnings) {
  const Names names = names_in(presets());
  if (const auto found = std::ranges::find(names, simplified(name), simplified); found != names.end()) {
    name = *found;
    return preset_shape(name);
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(name, ignored)) return shape_from_hugging_face(name + "/config.json", warnings);
  if (name.ends_with(".json") || std::filesystem::exists(name, ignored)) return shape_from_hugging_face(name, warnings);
  owner.fail(key, "neither a preset nor a Hugging Face config.json on this machine; " + suggestion(name, names));
}

LatentAttention read_latent_attention(Fields& mla) {
  return {mla.integer("q_lora_rank", kWidthsOrZero, 0), mla.integer("kv_lora_rank", kWidths),
          mla.integer("qk_nope_head_dim", kWidths), mla.integer("qk_rope_head_dim", kWidthsOrZero),
          mla.integer("v_head_dim", kWidths)};
}

SelfAttention read_attention_heads(Fields& shape, int64_t hidden) {
  SelfAttention attention;
  attention.heads = shape.integer("heads", {1, 1.0 * hidden}, ceil_div(hidden, 128));
  attention.kv_heads = shape.integer("kv_heads", {1, 1.0 * attention.heads}, attention.heads);
  attention.head_dim = shape.integer("head_dim", {1, 1 << 16}, hidden / attention.heads);
  return attention;
}

Mlp read_mlp(Fields& shape, int64_t hidden) {
  const bool gated = shape.boolean("gated_mlp", false);
  // Llama's three matrices of width 8/3 x hidden, rounded up to 256, are as large as two of 4 x hidden.
  return {shape.integer("ffn", kWidths, gated ? ceil_div(hidden, 96) * 256 : 4 * hidden), gated};
}

// The feed-forward part of each layer, and last that of any layer of multi-token prediction.
std::vector<FeedForward> read_feed_forwards(Fields& shape, int layers, const Mlp& mlp, int64_t experts) {
  std::vector<FeedForward> parts(layers + 1, mlp);
  if (experts == 0) {
    for (const char* key : {"top_k", "expert_ffn", "dense_layers", "shared_experts"}) {
      if (shape.has(key) && shape.raw(key) != 0) shape.fail(key, "needs experts; give their number, or leave this out");
    }
    return parts;
  }
  MixtureOfExperts mixture;
  mixture.top_k = shape.integer("top_k", {1, 1.0 * experts}, std::min<int64_t>(2, experts));
  mixture.expert = {shape.integer("expert_ffn", kWidths, mlp.width), mlp.gated};
  const int64_t dense_layers = shape.integer("dense_layers", {0, 1.0 * layers}, 0);
  mixture.shared_experts = shape.integer("shared_experts", {0, 256}, 0);
  std::fill(parts.begin() + dense_layers, parts.end(), mixture);
  return parts;
}

// Keys are read in the order in which the schema lists them.
Transformer read_transformer(Fields& shape) {
  Transformer model;
  const int layers = shape.integer("layers", {1, 4096});
  model.hidden = shape.integer("hidden", kWidths);
  SelfAttention attention = read_attention_heads(shape, model.hidden);
  const Mlp mlp = read_mlp(shape, model.hidden);
  // A gated MLP stands for Llama's other choices too, and a plain one for GPT's.
  attention.rotary = mlp.gated;
  model.normalization = mlp.gated ? Normalization::kRmsNorm : Normalization::kLayerNorm;
  model.linear_biases = !mlp.gated;
  model.vocab = shape.integer("vocab", {1, 1 << 24}, 50257);
  model.tied_embeddings = shape.boolean("tied_embeddings", !mlp.gated);
  attention.causal = shape.boolean("causal", true);
  model.experts = shape.integer("experts", {0, 1 << 16}, 0);
  const std::vector<FeedForward> feed_forwards = read_feed_forwards(shape, layers, mlp, model.experts);
  if (shape.has("mla")) attention.mla = read_latent_attention(shape.object("mla"));

  for (int i = 0; i < layers; ++i) model.decoder_layers.push_back({attention, feed_forwards[i]});
  model.mtp_layers.assign(shape.integer("mtp_layers", {0, 16}, 0), {attention, feed_forwards.back()});
  return model;
}

Block read_block(Fields& fields) {
  const int kind = fields.choice<int>("kind", {"dense", "convolution", "normalised-convolution"}, 0);
  Block block{.convolution = kind > 0, .batch_norm = kind == 2};
  block.table = fields.integer("table", {0, 1e13}, 0);
  block.repeats = fields.integer("repeats", {1, 4096}, 1);
  Fields& gemms = fields.list("products");
  for (const std::string& index : gemms.keys()) {
    Fields& numbers = gemms.list(index);
    const size_t count = numbers.keys().size();
    if (count < 2 || count > 4) gemms.fail(index, "use [inputs, outputs], and then positions and window if need be");
    block.gemms.push_back({numbers.integer("0", kWidths), numbers.integer("1", kWidths),
                           count > 2 ? numbers.integer("2", kWidths) : 1,
                           count > 3 ? numbers.integer("3", kWidths) : 1});
  }
  if (block.gemms.empty() && block.table == 0) fields.fail("products", "a block needs products or a table");
  return block;
}

BlockList read_blocks(Fields& shape) {
  BlockList blocks;
  Fields& list = shape.list("blocks");
  for (const std::string& index : list.keys()) blocks.push_back(read_block(list.object(index)));
  if (blocks.empty()) shape.fail("blocks", "give at least one");
  return blocks;
}

DescribedModel describe(std::string name, Fields& shape) {
  DescribedModel described{std::move(name),
                           shape.has("blocks") ? Model(read_blocks(shape)) : Model(read_transformer(shape))};
  if (shape.has("blocks")) described.framework = Framework::kDdp;
  if (!shape.has("defaults")) return described;
  Fields& defaults = shape.object("defaults");
  const auto count = [&](const char* key) {
    return defaults.has(key) ? std::optional(defaults.integer(key, {1, 1 << 24})) : std::nullopt;
  };
  described.seq_len = count("seq_len");
  described.global_batch = count("global_batch");
  described.micro_batch = count("micro_batch");
  if (defaults.has("precision")) described.precision = read_choice<Precision>(defaults, "precision");
  described.framework = read_choice<Framework>(defaults, "framework", described.framework);
  described.optimizer = read_choice<Optimizer>(defaults, "optimizer", described.optimizer);
  return described;
}

}  // namespace

DescribedModel read_model(Fields& training, Warnings& warnings) {
  if (!training.is_object("model")) {
    std::string name = training.text("model");
    const Json named = named_shape(training, "model", name, warnings);
    Fields shape(named, fmt::format("training.model ({})", name));
    return describe(name, shape);
  }
  Json shape = training.raw("model");
  if (shape.contains("from")) {
    Fields written(shape, "training.model");
    std::string name = written.text("from");
    shape = with_changes(named_shape(written, "from", name, warnings), shape);
  }
  return describe("custom", training.object_as("model", shape));
}

std::vector<DescribedModel> model_presets() {
  std::vector<DescribedModel> models;
  for (const auto& preset : presets().items()) {
    Fields shape(preset_shape(preset.key()), preset.key());
    models.push_back(describe(preset.key(), shape));
    shape.finish();
  }
  return models;
}

}  // namespace gradwire
