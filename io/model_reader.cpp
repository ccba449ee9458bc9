#include "io/model_reader.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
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
constexpr Range kHeadWidths{1, 1 << 16};
constexpr Range kTokensOrZero{0, 1 << 30};
constexpr int kMostLayers = 4096;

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
  attention.head_dim = shape.integer("head_dim", kHeadWidths, hidden / attention.heads);
  return attention;
}

Mlp read_mlp(Fields& shape, int64_t hidden) {
  const bool gated = shape.boolean("gated_mlp", false);
  // Llama's three matrices of width 8/3 x hidden, rounded up to 256, are as large as two of 4 x hidden.
  return {shape.integer("ffn", kWidths, gated ? ceil_div(hidden, 96) * 256 : 4 * hidden), gated};
}

// An optional key that the resolved scenario holds only if it was given.
int64_t if_given(Fields& fields, std::string_view key, Range range, int64_t otherwise) {
  return fields.has(key) ? fields.integer(key, range) : otherwise;
}

std::optional<MixtureOfExperts> read_mixture(Fields& shape, const Mlp& mlp, int64_t experts) {
  if (experts == 0) {
    for (const char* key : {"top_k", "expert_ffn", "dense_layers", "shared_experts", "shared_ffn"}) {
      if (shape.has(key) && shape.raw(key) != 0) shape.fail(key, "needs experts; give their number, or leave this out");
    }
    return {};
  }
  MixtureOfExperts mixture;
  mixture.top_k = shape.integer("top_k", {1, 1.0 * experts}, std::min<int64_t>(2, experts));
  mixture.expert = {shape.integer("expert_ffn", kWidths, mlp.width), mlp.gated};
  mixture.shared_experts = shape.integer("shared_experts", {0, 256}, 0);
  mixture.shared_width = if_given(shape, "shared_ffn", kWidths, 0);
  return mixture;
}

LinearAttention read_linear_attention(Fields& fields) {
  LinearAttention linear;
  linear.kind = fields.choice<LinearAttention::Kind>("kind", {"mamba2", "gated-deltanet", "kimi-delta", "lightning"});
  linear.heads = fields.integer("heads", kHeadWidths);
  linear.key_heads = fields.integer("key_heads", {1, 1.0 * linear.heads}, linear.heads);
  linear.key_dim = fields.integer("key_dim", kHeadWidths);
  linear.value_dim = fields.integer("value_dim", kHeadWidths, linear.key_dim);
  return linear;
}

// Either key replaces the limit that `attention` had.
void read_reach(Fields& fields, SelfAttention& attention) {
  if (!fields.has("window") && !fields.has("chunk")) return;
  attention.window = if_given(fields, "window", kTokensOrZero, 0);
  attention.chunk = if_given(fields, "chunk", kTokensOrZero, 0);
  if (attention.window > 0 && attention.chunk > 0) fields.fail("chunk", "a layer has a window or chunks, not both");
  if (attention.window > 0 || attention.chunk > 0) attention.indexer.reset();
}

// What the model's layers are put together from.
struct LayerParts {
  SelfAttention attention;
  std::optional<LinearAttention> linear;
  Mlp mlp;
  std::optional<MixtureOfExperts> mixture;
  int64_t dense_layers = 0;
  int64_t full_attention_every = 0;

  SelfAttention full_attention() const {
    SelfAttention full = attention;
    full.window = full.chunk = 0;
    return full;
  }

  // Layers count from 0.
  TransformerLayer usual_layer(int index) const {
    TransformerLayer layer{attention, mlp};
    if (linear) layer.mixer = *linear;
    if (full_attention_every > 0 && (index + 1) % full_attention_every == 0) layer.mixer = full_attention();
    if (mixture && index >= dense_layers) layer.feed_forward = *mixture;
    return layer;
  }
};

void read_mixers(Fields& shape, LayerParts& parts) {
  SelfAttention& attention = parts.attention;
  if (shape.has("mla")) attention.mla = read_latent_attention(shape.object("mla"));
  attention.qk_norm = shape.boolean("qk_norm", false);
  attention.output_gate = shape.has("attention_gate") && shape.boolean("attention_gate");
  read_reach(shape, attention);
  if (shape.has("sparse_attention")) {
    if (attention.window > 0 || attention.chunk > 0)
      shape.fail("sparse_attention", "a layer with a window or chunks is not sparse too; give those in a pattern");
    Fields& sparse = shape.object("sparse_attention");
    attention.indexer = {sparse.integer("top_k", kWidths), sparse.integer("heads", kHeadWidths),
                         sparse.integer("head_dim", kHeadWidths)};
  }
  if (shape.has("linear_attention")) parts.linear = read_linear_attention(shape.object("linear_attention"));
  parts.full_attention_every = if_given(shape, "full_attention_every", {0, kMostLayers}, 0);
}

Mixer changed_mixer(Fields& entry, const LayerParts& parts, Mixer mixer) {
  if (entry.has("mixer")) {
    const auto kind = entry.choice<size_t>("mixer", {"attention", "linear", "none"});
    if (kind == 1 && !parts.linear) entry.fail("mixer", "needs the model's linear_attention; give that too");
    mixer = std::array<Mixer, 3>{parts.attention, parts.linear.value_or(LinearAttention()), Absent()}.at(kind);
  }
  auto* attention = std::get_if<SelfAttention>(&mixer);
  if (!attention) {
    for (const char* key : {"heads", "kv_heads", "head_dim", "window", "chunk"}) {
      if (entry.has(key)) entry.fail(key, R"(only attention has this; add "mixer": "attention", or leave it out)");
    }
    return mixer;
  }
  attention->heads = if_given(entry, "heads", kHeadWidths, attention->heads);
  attention->kv_heads =
      if_given(entry, "kv_heads", {1, 1.0 * attention->heads}, std::min(attention->kv_heads, attention->heads));
  attention->head_dim = if_given(entry, "head_dim", kHeadWidths, attention->head_dim);
  read_reach(entry, *attention);
  return mixer;
}

FeedForward changed_feed_forward(Fields& entry, const LayerParts& parts, FeedForward part) {
  if (entry.has("feed_forward")) {
    const auto kind = entry.choice<size_t>("feed_forward", {"mlp", "experts", "none"});
    if (kind == 1 && !parts.mixture) entry.fail("feed_forward", "needs the model's experts; give their number");
    part = std::array<FeedForward, 3>{parts.mlp, parts.mixture.value_or(MixtureOfExperts()), Absent()}.at(kind);
  }
  if (!entry.has("ffn")) return part;
  auto* mlp = std::get_if<Mlp>(&part);
  if (!mlp) entry.fail("ffn", R"(only an MLP has this; add "feed_forward": "mlp", or leave it out)");
  mlp->width = entry.integer("ffn", kWidths);
  return part;
}

// Each entry of the pattern changes the next few layers, and the pattern starts again when it ends.
void apply_pattern(Fields& shape, const LayerParts& parts, std::vector<TransformerLayer>& layers) {
  Fields& pattern = shape.list("pattern");
  std::vector<Fields*> entries;  // One for each layer.
  for (const std::string& index : pattern.keys()) {
    Fields& entry = pattern.object(index);
    entries.insert(entries.end(), if_given(entry, "repeats", {1, kMostLayers}, 1), &entry);
    if (entries.size() > kMostLayers) shape.fail("pattern", fmt::format("describe at most {} layers", kMostLayers));
  }
  if (entries.empty()) return;
  // A model cut to a few layers still has the rest of its pattern checked.
  for (size_t i = 0; i < std::max(layers.size(), entries.size()); ++i) {
    Fields& entry = *entries[i % entries.size()];
    const TransformerLayer usual = parts.usual_layer(static_cast<int>(i));
    const TransformerLayer layer{changed_mixer(entry, parts, usual.mixer),
                                 changed_feed_forward(entry, parts, usual.feed_forward)};
    if (!layer.has_mixer() && !layer.has_feed_forward())
      entry.fail("feed_forward", "a layer needs a mixer or a feed-forward part");
    if (i < layers.size()) layers[i] = layer;
  }
}

// Keys are read in the order in which the schema lists them.
Transformer read_transformer(Fields& shape) {
  Transformer model;
  const int layers = shape.integer("layers", {1, kMostLayers});
  model.hidden = shape.integer("hidden", kWidths);
  LayerParts parts{.attention = read_attention_heads(shape, model.hidden), .mlp = read_mlp(shape, model.hidden)};
  const bool gated = parts.mlp.gated;
  model.vocab = shape.integer("vocab", {1, 1 << 24}, 50257);
  model.tied_embeddings = shape.boolean("tied_embeddings", !gated);
  parts.attention.causal = shape.boolean("causal", true);
  model.experts = shape.integer("experts", {0, 1 << 16}, 0);
  parts.mixture = read_mixture(shape, parts.mlp, model.experts);
  if (parts.mixture) parts.dense_layers = shape.integer("dense_layers", {0, 1.0 * layers}, 0);
  read_mixers(shape, parts);
  // Anything that came after GPT stands for Llama's other choices too.
  const bool is_like_llama = gated || parts.attention.qk_norm || parts.linear;
  parts.attention.rotary = is_like_llama;
  model.normalization = is_like_llama ? Normalization::kRmsNorm : Normalization::kLayerNorm;
  model.linear_biases = !is_like_llama;

  for (int i = 0; i < layers; ++i) model.decoder_layers.push_back(parts.usual_layer(i));
  if (shape.has("pattern")) apply_pattern(shape, parts, model.decoder_layers);
  const TransformerLayer mtp_layer{parts.full_attention(), parts.usual_layer(layers).feed_forward};
  model.mtp_layers.assign(shape.integer("mtp_layers", {0, 16}, 0), mtp_layer);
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

DescribedModel read_name_or_shape(Fields& training, Warnings& warnings) {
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

}  // namespace

DescribedModel read_model(Fields& training, Warnings& warnings) {
  DescribedModel described = read_name_or_shape(training, warnings);
  if (const auto kinds = unmeasured_layer_kinds(described.model); !kinds.empty()) {
    warnings.push_back({Warning::Code::kUnvalidated,
                        fmt::format("no measurement checks the time or the activations of layers with {}; they are "
                                    "derived from the arithmetic of a good fused kernel, and yours may be slower",
                                    fmt::join(kinds, " or "))});
  }
  return described;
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
