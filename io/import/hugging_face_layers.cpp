#include "io/import/hugging_face_layers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "sim/units.h"

namespace gradwire {
namespace {

// kLocal has a window or chunks.
enum class MixerKind { kFull, kLocal, kLinear, kNone };
enum class FeedForwardKind { kMlp, kExperts, kNone };

struct ListedLayer {
  MixerKind mixer = MixerKind::kFull;
  FeedForwardKind feed_forward = FeedForwardKind::kMlp;
  int64_t kv_heads = 0;  // These two are 0 for the model's own.
  int64_t ffn = 0;
};

// From a list, or from a text with a letter for each layer.
std::string name_in(HuggingFaceConfig& config, const std::string& setting, int64_t layer) {
  const Json& list = config.find(setting);
  if (list.is_string() && layer < std::ssize(list.get_ref<const std::string&>()))
    return list.get_ref<const std::string&>().substr(layer, 1);
  if (!list.is_array() || layer >= std::ssize(list)) config.fail(setting, "expected an entry for each layer");
  return list[layer].is_string() ? list[layer].get<std::string>() : compact_json(list[layer]);
}

bool is_among(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

MixerKind named_mixer(HuggingFaceConfig& config, int64_t layer) {
  const std::string name = name_in(config, "layer_types", layer);
  if (is_among(name, {"sliding_attention", "chunked_attention", "local"})) return MixerKind::kLocal;
  if (is_among(name, {"linear_attention", "mamba", "M", "0"})) return MixerKind::kLinear;
  if (is_among(name, {"mlp", "moe", "-", "E"})) return MixerKind::kNone;
  const bool is_full = is_among(name, {"full_attention", "attention", "global", "*", "1"}) ||
                       is_among(name, {"indexed_attention", "deepseek_sparse_attention"});
  // A model of an unknown type is doubted already.
  if (!is_full && config.is_checked())
    config.fail("layer_types", fmt::format("gradwire has no layer of kind \"{}\"; name a like one", name));
  return MixerKind::kFull;
}

// Where no list names the layers, a rule says which attend to the whole sequence.
bool is_full_by_rule(HuggingFaceConfig& config, int64_t layer) {
  if (!config.find("attn_layer_indices").is_null()) return config.lists("attn_layer_indices", layer);
  if (!config.find("linear_attn_config.full_attn_layers").is_null())
    return config.lists("linear_attn_config.full_attn_layers", layer + 1);
  if (const Json& letters = config.find("full_attention_every"); letters.is_string()) {
    const auto& period = letters.get_ref<const std::string&>();  // Such as "LLLG", for local and global.
    return period.empty() || period[layer % period.size()] == 'G';
  }
  const int64_t every = config.count("full_attention_every");
  const int64_t before_windows = config.count("max_window_layers");
  if (every == 0) return layer < before_windows;
  const int64_t first = config.count("first_full_attention", every - 1);
  return layer >= first && (layer - first) % every == 0;
}

MixerKind mixer_of(HuggingFaceConfig& config, const Json& shape, int64_t layer) {
  const bool has_linear = shape.contains("linear_attention");
  MixerKind kind = has_linear ? MixerKind::kLinear : MixerKind::kLocal;
  if (is_full_by_rule(config, layer)) kind = MixerKind::kFull;
  if (!config.find("layer_types").is_null()) kind = named_mixer(config, layer);
  if (kind == MixerKind::kLinear && !has_linear && config.is_checked())
    config.fail("layer_types", "a model of this type has no linear attention");
  const bool is_described =
      kind == MixerKind::kLinear ? has_linear : shape.contains("window") || shape.contains("chunk");
  return kind == MixerKind::kNone || is_described ? kind : MixerKind::kFull;
}

bool has_experts_by_rule(HuggingFaceConfig& config, int64_t layer) {
  const Json& last = config.find("last_expert_layer");
  const bool is_past_last = last.is_number_integer() && last >= 0 && last < layer;
  const int64_t every = std::max<int64_t>(1, config.count("experts_every"));
  const bool is_dense = config.lists("mlp_only_layers", layer) || is_past_last || layer < config.count("dense_layers");
  return !is_dense && (layer + 1) % every == 0;
}

bool has_experts_in(HuggingFaceConfig& config, int64_t layer) {
  const bool by_rule = has_experts_by_rule(config, layer);
  const bool is_list = config.find("moe_layer_freq").is_array();
  const int64_t every = is_list ? 1 : std::max<int64_t>(1, config.count("moe_layer_freq"));
  if (!config.find("mlp_layer_types").is_null()) return name_in(config, "mlp_layer_types", layer) != "dense";
  if (!config.find("moe_layers").is_null()) return config.lists("moe_layers", layer);
  return is_list ? name_in(config, "moe_layer_freq", layer) != "0" : by_rule && layer % every == 0;
}

ListedLayer layer_of(HuggingFaceConfig& config, const Json& shape, int64_t index) {
  ListedLayer layer{mixer_of(config, shape, index)};
  bool has_experts = has_experts_in(config, index);
  if (layer.mixer == MixerKind::kNone) has_experts = is_among(name_in(config, "layer_types", index), {"moe", "E"});
  if (has_experts && shape.contains("experts")) layer.feed_forward = FeedForwardKind::kExperts;
  if (layer.mixer != MixerKind::kNone && config.flag("one_part_in_a_layer"))
    layer.feed_forward = FeedForwardKind::kNone;
  return layer;
}

// NVIDIA's searched architectures give each layer a shape of its own.
ListedLayer searched_layer(HuggingFaceConfig& config, const Json& shape, const Json& block) {
  // Zero if the part is left out.
  const auto size_of = [&](const char* part, const char* key) -> double {
    const Json fields = block.is_object() ? block.value(part, Json()) : Json();
    if (fields.is_object() && fields.value("no_op", Json()) == true) return 0;
    const Json size = fields.is_object() ? fields.value(key, Json()) : Json();
    if (!size.is_number() || size <= 0 || size > 1024 || fields.value("replace_with_linear", Json()) == true)
      config.fail("block_configs", fmt::format("expected each {} to have {} or no_op", part, key));
    return size;
  };
  const double heads_in_group = size_of("attention", "n_heads_in_group");
  const double multiple = size_of("ffn", "ffn_mult");
  ListedLayer layer{MixerKind::kNone, FeedForwardKind::kNone};
  if (heads_in_group >= 1) {
    layer.mixer = MixerKind::kFull;
    layer.kv_heads = checked_round(shape["heads"].get<double>() / heads_in_group);
  }
  if (multiple > 0) {
    // Three matrices share what two of that multiple would hold, rounded up to 256.
    layer.feed_forward = FeedForwardKind::kMlp;
    layer.ffn = ceil_div(checked_round(std::floor(2 * multiple * shape["hidden"].get<double>() / 3)), 256) * 256;
  }
  return layer;
}

std::vector<ListedLayer> layers_of(HuggingFaceConfig& config, const Json& shape) {
  const int64_t count = shape["layers"];
  const Json& blocks = config.find("block_configs");
  if (!blocks.is_null() && (!blocks.is_array() || std::ssize(blocks) != count))
    config.fail("block_configs", "expected an entry for each layer");
  std::vector<ListedLayer> layers;
  for (int64_t i = 0; i < count; ++i) {
    const ListedLayer layer = blocks.is_null() ? layer_of(config, shape, i) : searched_layer(config, shape, blocks[i]);
    if (layer.mixer != MixerKind::kNone || layer.feed_forward != FeedForwardKind::kNone) layers.push_back(layer);
  }
  return layers;
}

// How a layer differs from what the shape's other keys make of it.
Json pattern_entry(const ListedLayer& layer, const Json& shape, bool is_among_experts) {
  Json entry = Json::object();
  if (layer.mixer == MixerKind::kNone) {
    entry["mixer"] = "none";
  } else if (layer.mixer != MixerKind::kLinear && shape.contains("linear_attention")) {
    entry["mixer"] = "attention";
  }
  for (const char* limit : {"window", "chunk"}) {
    if (layer.mixer == MixerKind::kFull && shape.contains(limit)) entry[limit] = 0;
  }
  if (layer.feed_forward == FeedForwardKind::kNone) entry["feed_forward"] = "none";
  if (layer.feed_forward == FeedForwardKind::kMlp && is_among_experts) entry["feed_forward"] = "mlp";
  if (layer.kv_heads > 0) entry["kv_heads"] = layer.kv_heads;
  if (layer.ffn > 0) entry["ffn"] = layer.ffn;
  return entry;
}

// The shortest start that repeats to give all the entries, with neighbours that are alike joined.
Json shortened(const std::vector<Json>& entries) {
  ptrdiff_t period = 1;
  while (!std::equal(entries.begin() + period, entries.end(), entries.begin())) ++period;
  Json pattern = Json::array();
  for (ptrdiff_t start = 0, end = 0; start < period; start = end) {
    while (end < period && entries[end] == entries[start]) ++end;
    pattern.push_back(entries[start]);
    if (end - start > 1) pattern.back()["repeats"] = end - start;
  }
  return pattern;
}

void erase_keys(Json& shape, std::initializer_list<const char*> keys) {
  for (const char* key : keys) shape.erase(key);
}

}  // namespace

int64_t listed_layer_count(HuggingFaceConfig& config) {
  const Json& list = config.find("layer_types");
  return list.is_string() ? std::ssize(list.get_ref<const std::string&>()) : std::ssize(list);
}

void arrange_layers(HuggingFaceConfig& config, Json& shape) {
  const std::vector<ListedLayer> layers = layers_of(config, shape);
  if (layers.empty()) config.fail("block_configs", "every layer is empty");
  shape["layers"] = layers.size();
  if (std::ranges::count(layers, MixerKind::kLinear, &ListedLayer::mixer) == 0) shape.erase("linear_attention");
  if (std::ranges::count(layers, MixerKind::kLocal, &ListedLayer::mixer) == 0) {
    erase_keys(shape, {"window", "chunk"});
  } else {
    shape.erase("sparse_attention");
  }
  const auto dense_layers =
      std::ranges::find(layers, FeedForwardKind::kExperts, &ListedLayer::feed_forward) - layers.begin();
  if (dense_layers < std::ssize(layers)) {
    shape["dense_layers"] = dense_layers;
  } else {
    erase_keys(shape, {"experts", "top_k", "expert_ffn", "shared_experts", "shared_ffn"});
  }

  std::vector<Json> entries;
  entries.reserve(layers.size());
  for (const ListedLayer& layer : layers)
    entries.push_back(pattern_entry(layer, shape, std::ssize(entries) >= dense_layers));
  if (!std::ranges::all_of(entries, &Json::empty)) shape["pattern"] = shortened(entries);
}

}  // namespace gradwire
