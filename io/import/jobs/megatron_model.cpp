#include <fmt/core.h>

#include <algorithm>

#include "io/import/jobs/reading.h"

namespace gradwire::jobs {
namespace {

int64_t megatron_vocabulary(Reading& job) {
  const Settings& settings = job.settings;
  for (const char* name : {"log.vocab_size", "override_vocab_size", "vocab_size", "padded_vocab_size"}) {
    if (const auto size = settings.count_if_known({name})) return *size;
  }
  if (const auto share = settings.count_if_known({"log.output_features"})) return *share * job.degree("tp");
  const std::string tokenizer = settings.text({"tokenizer_type", "tokenizer.type"});
  if (contains(tokenizer, "gpt2")) return 50257;
  if (contains(tokenizer, "llama2")) return 32000;
  if (contains(tokenizer, "llama3")) return 128256;
  if (contains(tokenizer, "bert")) return 30522;
  if (!settings.has({"vocab_file"}) || !tokenizer.empty())
    job.assume("only the tokenizer knows the vocabulary, so it is taken as 50,257; give --set training.model.vocab=N");
  return 50257;
}

// A mark for each layer, from "[0, 1, 1]" or "([0]*3+[1]*58)". Empty if the setting is absent or one number.
std::vector<bool> listed_marks(const Setting* setting, int64_t layers) {
  std::vector<bool> marks;
  if (setting == nullptr || (setting->values.size() == 1 && as_number(setting->values[0]))) return marks;
  std::string written;
  for (const std::string& value : setting->values) written += value;
  for (const char mark : expand_repeats(written, *setting)) {
    if (mark == '0' || mark == '1') marks.push_back(mark == '1');
  }
  if (std::ssize(marks) != layers) refuse(*setting, fmt::format("give a 0 or a 1 for each of the {} layers", layers));
  return marks;
}

// Gives `changes` to the layers without a mark.
void change_unmarked_layers(const std::vector<bool>& marks, const Json& changes, Json& shape) {
  for (size_t layer = 0; layer < marks.size(); ++layer) {
    Json& entry = shape["pattern"][layer];
    entry.update(marks[layer] ? Json::object() : changes);
  }
}

// A number n exempts every nth layer from a window or from linear attention, and a list those without a mark.
void add_full_attention(const Settings& settings, const char* name, const Json& changes, Json& shape) {
  change_unmarked_layers(listed_marks(settings.find({name}), shape["layers"]), changes, shape);
  if (const auto every = settings.count_if_known({name})) shape["full_attention_every"] = *every;
}

std::vector<bool> expert_layers(const Settings& settings, int64_t layers) {
  const Settings::Names names{"moe_layer_freq", "moe_frequency", "expert_interval"};
  std::vector<bool> marks = listed_marks(settings.find(names), layers);
  const int64_t every = marks.empty() ? settings.count(names).value_or(1) : 1;
  while (std::ssize(marks) < layers) marks.push_back(std::ssize(marks) % every == 0);
  return marks;
}

void add_megatron_experts(const Settings& settings, Json& shape) {
  const int64_t experts = settings.integer({"num_experts", "num_moe_experts"}).value_or(0);
  if (experts < 2) return;
  const int64_t width = settings.count({"moe_ffn_hidden_size"}).value_or(shape["ffn"]);
  shape["experts"] = experts;
  shape["top_k"] = settings.count({"moe_router_topk", "topk"}).value_or(2);
  shape["expert_ffn"] = width;
  if (const int64_t shared = settings.integer({"moe_shared_expert_intermediate_size"}).value_or(0); shared > 0) {
    shape["shared_experts"] = shared % width == 0 ? shared / width : 1;
    if (shared % width != 0) shape["shared_ffn"] = shared;
  }
  const std::vector<bool> has_experts = expert_layers(settings, shape["layers"]);
  if (std::is_sorted(has_experts.begin(), has_experts.end())) {
    shape["dense_layers"] = std::count(has_experts.begin(), has_experts.end(), false);
    return;
  }
  change_unmarked_layers(has_experts, {{"feed_forward", "mlp"}}, shape);
}

void add_megatron_attention(const Settings& settings, Dialect dialect, Json& shape) {
  const bool needs_switch = dialect == Dialect::kMegatron || dialect == Dialect::kMegatronDeepspeed;
  if (const auto heads = settings.count({"num_key_value_heads"})) {
    shape["kv_heads"] = *heads;
  } else if (needs_switch ? settings.flag({"group_query_attention"}) : settings.has({"num_query_groups"})) {
    shape["kv_heads"] = settings.count({"num_query_groups"}).value_or(1);
  }
  if (const auto width = settings.count({"kv_channels"})) shape["head_dim"] = *width;
  if (settings.flag({"multi_latent_attention"})) {
    shape["mla"] = {{"q_lora_rank", settings.integer({"q_lora_rank"}).value_or(0)},
                    {"kv_lora_rank", settings.count({"kv_lora_rank"}).value_or(32)},
                    {"qk_nope_head_dim", settings.count({"qk_head_dim"}).value_or(128)},
                    {"qk_rope_head_dim", settings.integer({"qk_pos_emb_head_dim"}).value_or(64)},
                    {"v_head_dim", settings.count({"v_head_dim"}).value_or(128)}};
  } else if (settings.flag({"qk_layernorm"})) {
    shape["qk_norm"] = true;
  }
  if (settings.flag({"attention_output_gate"})) shape["attention_gate"] = true;
  if (settings.has({"linear_attention_freq"})) {
    shape["linear_attention"] = {{"kind", "gated-deltanet"},
                                 {"heads", settings.count({"linear_num_value_heads"}).value_or(32)},
                                 {"key_heads", settings.count({"linear_num_key_heads"}).value_or(16)},
                                 {"key_dim", settings.count({"linear_key_head_dim"}).value_or(128)},
                                 {"value_dim", settings.count({"linear_value_head_dim"}).value_or(128)}};
    add_full_attention(settings, "linear_attention_freq", {{"mixer", "attention"}}, shape);
  }
  // It counts the keys before the query's own.
  const Words window = settings.list({"window_size"});
  if (window.empty() || !(as_number(window[0]) > 0)) return;
  shape["window"] = *as_number(window[0]) + 1;
  add_full_attention(settings, "window_attn_skip_freq", {{"window", 0}}, shape);
}

}  // namespace

std::string expand_repeats(std::string_view written, const Setting& setting) {
  constexpr size_t kLongest = 1 << 16;
  if (is_unresolved(written)) refuse(setting, "the files do not tell this; set a variable with --var NAME=VALUE");
  std::string expanded;
  std::vector<size_t> open;
  size_t last = 0;  // Where the last letter or bracket begins in `expanded`.
  for (size_t at = 0; at < written.size(); ++at) {
    const char letter = written[at];
    if (letter == '(' || letter == '[') {
      open.push_back(expanded.size());
    } else if ((letter == ')' || letter == ']') && !open.empty()) {
      last = open.back();
      open.pop_back();
    } else if (letter == '*') {
      const std::string_view digits = written.substr(at + 1, written.find_first_not_of("0123456789 ", at + 1) - at - 1);
      const double times = as_number(trimmed(digits)).value_or(kLongest + 1);
      const std::string part = expanded.substr(std::min(last, expanded.size()));
      if (part.empty() || times * static_cast<double>(part.size()) + static_cast<double>(expanded.size()) > kLongest)
        refuse(setting, "repeat something a whole number of times, up to the model's layers");
      expanded.resize(last);
      for (int i = 0; i < times; ++i) expanded += part;
      at += digits.size();
    } else if (letter != ' ') {
      last = expanded.size();
      expanded += letter;
    }
  }
  return expanded;
}

void read_megatron_model(Reading& job) {
  const Settings& settings = job.settings;
  const auto layers = settings.count({"num_layers", "encoder_num_layers"});
  const auto hidden = settings.count({"hidden_size"});
  const auto heads = settings.count({"num_attention_heads"});
  if (!layers || !hidden || !heads) {
    if (job.training.contains("model")) return;
    ask_for("the model's shape", "--model");
  }
  constexpr int64_t kMostLayers = 4096;
  if (*layers > kMostLayers) refuse(*settings.find({"num_layers", "encoder_num_layers"}), "the limit is 4096");
  const bool is_gated = settings.flag({"swiglu"}) || settings.flag({"gated_linear_unit"}) ||
                        settings.flag({"quick_geglu"}) || contains(settings.text({"activation"}), "glu");
  Json shape{{"layers", *layers}, {"hidden", *hidden}, {"heads", *heads}, {"gated_mlp", is_gated}};
  shape["ffn"] = settings.count({"ffn_hidden_size"})
                     .value_or(is_gated ? std::max<int64_t>(1, *hidden * 8 / 3 / 64) * 64 : 4 * *hidden);
  shape["vocab"] = megatron_vocabulary(job);
  shape["tied_embeddings"] =
      settings.flag({"share_embeddings_and_output_weights"}, !settings.flag({"untie_embeddings_and_output_weights"}));
  add_megatron_attention(settings, job.files.dialect, shape);
  add_megatron_experts(settings, shape);
  if (const auto extra = settings.integer({"mtp_num_layers"})) shape["mtp_layers"] = *extra;
  if (contains(settings.text({"tokenizer_type"}), "bert")) shape["causal"] = false;
  if (settings.has({"hybrid_override_pattern", "hybrid_layer_pattern", "decoder_seq_length"}))
    job.approximate("every layer is read as a decoder's with attention, though some are of another kind; give --model");
  job.training["model"] = std::move(shape);
}

}  // namespace gradwire::jobs
