#include "io/import/hugging_face.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/import/hugging_face_layers.h"
#include "sim/error.h"

namespace gradwire {
namespace {

// Longer contexts are reached in a short last phase, so most of a run is at no more than this.
constexpr int64_t kLongestDefaultSequence = 8192;
constexpr int64_t kMostConfigLayers = 4096;
constexpr int64_t kMostConfigTokens = 1 << 30;
// Sizes are held to 2% of transformers' count, and this leaves room for what the estimate of them misses.
constexpr double kMostUncountedShare = 0.017;

int64_t key_value_heads(HuggingFaceConfig& config, int64_t heads) {
  const int64_t given = config.count("kv_heads", heads);
  const bool is_new_falcon = config.flag("new_decoder_architecture");
  if (!config.find("multi_query").is_null() && !is_new_falcon) return config.flag("multi_query") ? 1 : heads;
  // A default may be for more heads than the file has.
  if (given > heads && config.is_in_file("kv_heads")) config.fail("kv_heads", "expected no more than there are heads");
  return std::min(given, heads);
}

Json basic_shape(HuggingFaceConfig& config) {
  const int64_t hidden = config.required("hidden");
  const int64_t heads = config.required("heads", hidden);
  const int64_t listed = listed_layer_count(config);
  const bool is_listed = listed > 0 && listed <= kMostConfigLayers && !config.is_in_file("layers");
  return {{"layers", is_listed ? listed : config.required("layers", kMostConfigLayers)},
          {"hidden", hidden},
          {"heads", heads},
          {"kv_heads", key_value_heads(config, heads)},
          {"head_dim", config.count("head_dim", hidden / heads)},
          {"ffn", config.count("ffn", config.count("expansion_ratio", 4, 64) * hidden)},
          {"vocab", config.required("vocab", 1 << 24)},
          {"gated_mlp", config.flag("gated_mlp", true)},
          {"tied_embeddings", config.flag("tied_embeddings")},
          {"causal", config.flag("causal", true) && config.find("use_bidirectional_attention") != true},
          {"qk_norm", config.flag("qk_norm")},
          {"mtp_layers", config.is_in_file("mtp_layers") ? config.count("mtp_layers") : 0}};
}

void describe_attention(HuggingFaceConfig& config, Json& shape) {
  if (config.flag("attention_gate")) shape["attention_gate"] = true;
  if (config.count("kv_lora_rank") > 0) {
    for (const char* key : {"q_lora_rank", "qk_rope_head_dim"}) shape["mla"][key] = config.count(key);
    for (const char* key : {"kv_lora_rank", "qk_nope_head_dim"}) shape["mla"][key] = config.required(key);
    shape["mla"]["v_head_dim"] =
        config.count("v_head_dim", shape["hidden"].get<int64_t>() / shape["heads"].get<int64_t>());
    if (config.count("index_topk") > 0) {
      shape["sparse_attention"] = {{"top_k", config.count("index_topk")},
                                   {"heads", config.required("index_n_heads")},
                                   {"head_dim", config.required("index_head_dim")}};
    }
  }
  const int64_t window = config.count("window", 0, kMostConfigTokens);
  const int64_t chunk = config.count("chunk", 0, kMostConfigTokens);
  if (config.flag("use_sliding_window", true) && window > 0) {
    shape["window"] = window;
  } else if (chunk > 0) {
    shape["chunk"] = chunk;
  }
}

// Some families leave it to attention's keys to size their linear attention.
void describe_linear_attention(HuggingFaceConfig& config, Json& shape) {
  Json kind = config.find("linear_attention");
  if (kind.is_null() && !config.is_checked() && config.is_in_file("linear_heads"))
    kind = config.key_of("linear_heads").starts_with("mamba") ? "mamba2" : "gated-deltanet";
  if (kind.is_null()) return;
  const int64_t heads = std::max<int64_t>(1, config.count("linear_heads", shape["heads"]));
  const int64_t key_dim = config.count("linear_key_dim", shape["head_dim"]);
  const int64_t expanded = config.count("linear_expansion", 2) * shape["hidden"].get<int64_t>();
  const bool is_derived = config.find("linear_value_dim").is_null() || config.find("linear_value_dim") == "auto";
  const int64_t derived = kind == "mamba2" ? expanded / heads : key_dim;
  shape["linear_attention"] = {{"kind", kind},
                               {"heads", heads},
                               {"key_heads", config.count("linear_key_heads", heads, heads)},
                               {"key_dim", key_dim},
                               {"value_dim", is_derived ? derived : config.count("linear_value_dim")}};
  config.find("linear_attn_config.kda_layers");  // They are all those that are not full.
}

// Experts that work on a narrow projection of the token become narrower ones of the same size, and the projections part
// of the shared expert.
void narrow_latent_experts(int64_t inputs, Json& shape) {
  const int64_t matrices = shape["gated_mlp"] == true ? 3 : 2;
  const int64_t width = shape["expert_ffn"];
  const int64_t shared = shape["shared_experts"].get<int64_t>() * shape.value("shared_ffn", width);
  shape["expert_ffn"] = std::max<int64_t>(1, width * inputs / shape["hidden"].get<int64_t>());
  shape["shared_experts"] = 1;
  shape["shared_ffn"] = shared + 2 * inputs / matrices;
}

void describe_experts(HuggingFaceConfig& config, Json& shape) {
  const int64_t experts = config.count("experts", 0, 1 << 16);
  const int64_t width = config.count("expert_ffn", shape["ffn"]);
  const int64_t shared_experts = config.count("shared_experts", 0, 256);
  const int64_t shared_width = config.count("shared_ffn");
  shape["ffn"] = config.count("dense_ffn", shape["ffn"]);
  if (config.count("top_k") > 1 && config.find("experts").is_null() && config.is_in_file("top_k"))
    config.required("experts");
  if (experts == 0 && config.flag("mlp_is_shared_expert")) shape["ffn"] = shared_width;
  // A lone expert is an MLP, unless there is a shared one beside it.
  if (experts == 0 || (experts == 1 && shared_experts == 0 && shared_width == 0)) return;
  shape["experts"] = experts;
  shape["top_k"] = config.required("top_k", experts);
  shape["expert_ffn"] = width;
  shape["shared_experts"] = shared_width > 0 ? 1 : shared_experts;
  if (shared_width > 0) shape["shared_ffn"] = shared_width;
  if (config.count("expert_inputs") > 0) narrow_latent_experts(config.count("expert_inputs"), shape);
}

// Of norms, biases, learned positions and BERT's head, beside the size of a GPT of this depth and width.
double uncounted_share(HuggingFaceConfig& config, const Json& shape) {
  constexpr double kVectorsInLayer = 13;
  const double hidden = shape["hidden"];
  const double layers = shape["layers"];
  const double vocab = shape["vocab"];
  double rows = kVectorsInLayer * layers;
  if (config.flag("learned_positions")) rows += config.count("positions", 0, kMostConfigTokens);
  if (shape["causal"] == false) rows += hidden + vocab / hidden;
  return rows / (layers * (4 * hidden + 2 * shape["ffn"].get<double>()) + vocab);
}

// Settings that gradwire has followed, and that transformers does not have for this type.
std::vector<std::string> foreign_keys(HuggingFaceConfig& config, const Json& shape) {
  std::vector<std::string> keys;
  for (const char* setting : {"experts", "shared_experts", "shared_ffn", "expert_inputs", "kv_lora_rank"}) {
    if (config.count(setting) > 0 && !config.is_of_family(setting)) keys.push_back(config.key_of(setting));
  }
  if (shape["kv_heads"] != shape["heads"] && !config.is_of_family("kv_heads") && !config.is_of_family("multi_query"))
    keys.push_back(config.key_of("kv_heads"));
  if (const Json& every = config.find("moe_layer_freq"); every.is_number() && every > 1)
    keys.emplace_back("moe_layer_freq");
  return keys;
}

// Each reason why the model may not be as large as gradwire makes it.
std::vector<std::string> size_doubts(HuggingFaceConfig& config, const Json& shape) {
  std::vector<std::string> doubts;
  if (!config.is_checked()) {
    doubts.push_back(config.model_type().empty() ? "model_type is missing"
                                                 : fmt::format("gradwire has not been checked on model_type {}",
                                                               compact_json(config.model_type())));
    doubts.back() += ", and takes what the file leaves unsaid to be as in Llama";
  } else if (const auto foreign = foreign_keys(config, shape); !foreign.empty()) {
    doubts.push_back(fmt::format("gradwire follows {}, which transformers may ignore in a model of this type",
                                 fmt::join(foreign, " and ")));
  }
  if (config.count("embedding_width", shape["hidden"]) != shape["hidden"])
    doubts.push_back(config.key_of("embedding_width") + " is taken to be the hidden size");
  if (config.find("linear_attention") == "gated-deltanet" && config.find("linear_value_dim").is_null())
    doubts.emplace_back("linear_value_head_dim is missing, and is taken to be the keys' width");
  if (uncounted_share(config, shape) > kMostUncountedShare)
    doubts.emplace_back("norms, biases and learned positions are not counted, and matter in a model this small");
  if (const auto unread = config.unread_keys(); !unread.empty())
    doubts.push_back(fmt::format("these keys were not used: {}", fmt::join(unread, ", ")));
  return doubts;
}

Warnings warnings_about(HuggingFaceConfig& config, const Json& shape) {
  using enum Warning::Code;
  Warnings warnings;
  if (const auto doubts = size_doubts(config, shape); !doubts.empty()) {
    warnings.push_back({kAssumed, fmt::format("the model's size may be wrong: {}. Compare its parameters with the "
                                              "published number, or give training.model as a shape",
                                              fmt::join(doubts, "; "))});
  }
  for (const char* setting : {"layers", "hidden", "heads", "vocab", "ffn", "experts"}) {
    if (!config.is_in_file(setting) && config.find(setting).is_number() && shape.contains(setting)) {
      warnings.push_back({kAssumed, fmt::format("{} is missing, and is taken to be {}, as transformers would",
                                                config.key_of(setting), shape[setting].dump())});
    }
  }
  if (!config.is_checked() && config.find("ffn").is_null() && config.find("block_configs").is_null())
    warnings.push_back({kAssumed, "intermediate_size is missing, and is taken to be four times the hidden size"});
  if (config.has_other_towers()) {
    warnings.push_back({kApproximated,
                        "only the language model is simulated, not its other towers, so the size may be wrong for the "
                        "whole model"});
  }
  if (shape["mtp_layers"] > 0) {
    warnings.push_back(
        {kAssumed,
         "num_nextn_predict_layers adds multi-token prediction, which transformers does not build, so the "
         "size may be wrong for your run; training.model.mtp_layers 0 leaves it out"});
  }
  if (config.count("expert_inputs") > 0) {
    warnings.push_back({kApproximated,
                        "moe_latent_size: the experts' size is right, but tokens are sent to them at full width, which "
                        "overstates the all-to-alls"});
  }
  return warnings;
}

}  // namespace

Json shape_from_hugging_face(const std::string& path, Warnings& warnings) {
  HuggingFaceConfig config(path);
  if (config.find("is_encoder_decoder") == true) {
    throw InputError(path +
                     ": is_encoder_decoder: true: such models are not simulated; give the nearest decoder as a shape");
  }
  Json shape = basic_shape(config);
  describe_attention(config, shape);
  describe_linear_attention(config, shape);
  describe_experts(config, shape);
  arrange_layers(config, shape);
  if (const int64_t longest = config.count("positions", 0, kMostConfigTokens);
      longest > 0 && config.is_in_file("positions"))
    shape["defaults"]["seq_len"] = std::min(longest, kLongestDefaultSequence);
  for (const Warning& warning : warnings_about(config, shape)) warnings.push_back(warning.about(path));
  return shape;
}

}  // namespace gradwire
