#include "io/import/hugging_face.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "sim/error.h"
#include "sim/units.h"

namespace gradwire {
namespace {

using Spellings = std::initializer_list<const char*>;

// Longer contexts are reached in a short last phase, so most of a run is at no more than this.
constexpr int64_t kLongestDefaultSequence = 8192;

// Families whose MLP has two matrices. Nearly all later ones gate it.
constexpr std::array kPlainMlp{"gpt2", "gpt_neo", "gpt_neox", "gptj",       "gpt_bigcode", "codegen", "opt",    "bloom",
                               "mpt",  "falcon",  "phi",      "starcoder2", "nemotron",    "bert",    "roberta"};
// Families whose configs leave out that their embeddings are tied.
constexpr std::array kTiedUnlessSaid{"gpt2",  "gpt_neo", "gpt_bigcode", "opt",   "bloom",
                                     "mpt",   "falcon",  "starcoder2",  "bert",  "roberta",
                                     "gemma", "gemma2",  "gemma3_text", "cohere"};

class Config {
 public:
  explicit Config(const std::string& path) : path_(path), whole_(read_json_file(path)) {
    if (!whole_.is_object())
      throw InputError(fmt::format("{}: expected a Hugging Face config.json, which is an object", path));
  }

  bool is_multimodal() const { return whole_.contains("text_config") && whole_["text_config"].is_object(); }

  // The first of these keys that has a value, in the language model's part or else at the top.
  Json find(Spellings keys) const {
    for (const Json* part : {is_multimodal() ? &whole_["text_config"] : &whole_, &whole_}) {
      for (const char* key : keys) {
        if (part->contains(key) && !(*part)[key].is_null()) return (*part)[key];
      }
    }
    return {};
  }

  int64_t count(Spellings keys, int64_t fallback = 0) const {
    const Json value = find(keys);
    if (value.is_null()) return fallback;
    if (!value.is_number_integer() || value < 0 || value > 1 << 30) {
      throw InputError(fmt::format(
          "{}: {}: {}: expected one whole number; for a model whose layers differ, give training.model as a shape",
          path_, *keys.begin(), value.dump().substr(0, 60)));
    }
    return value;
  }

  int64_t required(Spellings keys) const {
    const int64_t value = count(keys);
    if (value == 0)
      throw InputError(
          fmt::format("{}: {} is missing, so this is not the config.json of a transformer that gradwire knows; give "
                      "training.model as a shape",
                      path_, *keys.begin()));
    return value;
  }

  template <class Families>
  bool is_among(const Families& families) const {
    const Json family = find({"model_type"});
    return std::ranges::any_of(families, [&](const char* name) { return family == name; });
  }

 private:
  std::string path_;
  Json whole_;
};

void add_experts(const Config& config, Json& shape) {
  const int64_t experts = config.count({"n_routed_experts", "num_local_experts", "num_experts"});
  if (experts == 0 && config.count({"num_experts_per_tok"}) > 1) config.required({"num_local_experts"});
  if (experts <= 1) return;
  const int64_t layers = shape["layers"];
  const int64_t width = std::max<int64_t>(1, config.count({"moe_intermediate_size"}, shape["ffn"]));
  const int64_t every =
      std::max<int64_t>(1, config.count({"decoder_sparse_step", "moe_layer_freq", "interleave_moe_layer_step"}));
  const int64_t first = config.count({"first_k_dense_replace"}) + config.find({"mlp_only_layers"}).size();
  shape["experts"] = experts;
  shape["top_k"] = config.required({"num_experts_per_tok", "experts_per_token"});
  shape["expert_ffn"] = width;
  shape["dense_layers"] = layers - std::max<int64_t>(0, layers - first) / every;
  shape["shared_experts"] =
      config.count({"n_shared_experts"}, ceil_div(config.count({"shared_expert_intermediate_size"}), width));
  shape["ffn"] = config.count({"intermediate_size_mlp"}, shape["ffn"]);
}

void warn_of_the_rest(const Config& config, const std::string& path, Warnings& warnings) {
  if (!config.is_among(kPlainMlp) &&
      config.find({"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"}).is_null())
    warnings.push_back({Warning::Code::kAssumed,
                        path + ": intermediate_size is missing, and is taken to be four times the hidden size"});
  if (config.is_multimodal())
    warnings.push_back(
        {Warning::Code::kApproximated, path + ": only the language model is simulated, not its other towers"});
  if (!config.find({"sliding_window"}).is_null() && config.find({"use_sliding_window"}) != false) {
    warnings.push_back(
        {Warning::Code::kApproximated,
         path + ": sliding windows are simulated as full attention, which is slower on longer sequences"});
  }
  if (!config.find({"mamba_d_state", "ssm_state_size", "linear_num_key_heads", "hybrid_override_pattern"}).is_null()) {
    warnings.push_back({Warning::Code::kApproximated,
                        path + ": state-space and linear-attention layers are simulated as full attention"});
  }
}

}  // namespace

Json shape_from_hugging_face(const std::string& path, Warnings& warnings) {
  const Config config(path);
  if (config.find({"is_encoder_decoder"}) == true) {
    throw InputError(path +
                     ": is_encoder_decoder: true: such models are not simulated; give the nearest decoder as a shape");
  }
  const int64_t hidden = config.required({"hidden_size", "n_embd", "n_embed", "d_model"});
  const int64_t heads = config.required({"num_attention_heads", "n_head", "n_heads", "num_heads"});
  const Json tied = config.find({"tie_word_embeddings"});
  Json shape{{"layers", config.required({"num_hidden_layers", "n_layer", "n_layers", "num_layers"})},
             {"hidden", hidden},
             {"heads", heads},
             {"kv_heads",
              config.count({"num_key_value_heads", "num_kv_heads"}, config.find({"multi_query"}) == true ? 1 : heads)},
             {"head_dim", config.count({"head_dim"}, hidden / heads)},
             {"ffn", config.count({"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"}, 4 * hidden)},
             {"vocab", config.required({"vocab_size"})},
             {"gated_mlp", !config.is_among(kPlainMlp)},
             {"tied_embeddings", tied.is_null() ? config.is_among(kTiedUnlessSaid) : tied == true},
             {"causal", !config.is_among(std::array{"bert", "roberta"})},
             {"mtp_layers", config.count({"num_nextn_predict_layers"})}};
  add_experts(config, shape);
  if (config.count({"kv_lora_rank"}) > 0) {
    for (const char* key : {"q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"}) {
      shape["mla"][key] = config.count({key});
    }
  }
  const int64_t longest = config.count({"max_position_embeddings", "n_positions", "max_seq_len"});
  if (longest > 0) shape["defaults"]["seq_len"] = std::min(longest, kLongestDefaultSequence);
  warn_of_the_rest(config, path, warnings);
  return shape;
}

}  // namespace gradwire
