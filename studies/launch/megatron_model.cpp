#include <algorithm>
#include <utility>

#include "studies/launch/draft.h"

namespace gradwire {
namespace {

// Megatron's way to mark some layers: a list with a 1 for each.
template <class Predicate>
std::string layer_marks(const Transformer& model, Predicate is_marked) {
  std::vector<std::string> runs;
  const std::vector<TransformerLayer>& layers = model.decoder_layers;
  for (auto first = layers.begin(); first != layers.end();) {
    const bool mark = is_marked(*first);
    const auto end = std::find_if(first, layers.end(), [&](const auto& layer) { return is_marked(layer) != mark; });
    runs.push_back(fmt::format("[{:d}]*{}", mark, end - first));
    first = end;
  }
  return fmt::format("'({})'", fmt::join(runs, "+"));
}

// The same for marks on all but every nth layer, which it takes as n.
template <class Predicate>
std::string period_or_marks(const Transformer& model, Predicate is_marked) {
  const std::vector<TransformerLayer>& layers = model.decoder_layers;
  const size_t period = std::ranges::find_if_not(layers, is_marked) - layers.begin() + 1;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (is_marked(layers[i]) == ((i + 1) % period == 0)) return layer_marks(model, is_marked);
  }
  return std::to_string(period);
}

int64_t window_of(const TransformerLayer& layer) {
  const auto* attention = std::get_if<SelfAttention>(&layer.mixer);
  return attention != nullptr ? attention->window : 0;
}

void add_megatron_attention(const Transformer& model, const SelfAttention& attention, LaunchDraft& draft) {
  draft.add("--num-attention-heads", attention.heads);
  if (const std::optional<LatentAttention>& mla = attention.mla) {
    draft.add("--multi-latent-attention --kv-lora-rank", mla->kv_rank);
    if (mla->q_rank > 0) draft.add("--q-lora-rank", mla->q_rank);
    draft.add("--qk-head-dim", mla->nope_width);
    draft.add("--qk-pos-emb-head-dim", mla->rope_width);
    draft.add("--v-head-dim", mla->value_width);
  } else {
    if (attention.kv_heads != attention.heads)
      draft.add("--group-query-attention --num-query-groups", attention.kv_heads);
    if (attention.head_dim * attention.heads != model.hidden) draft.add("--kv-channels", attention.head_dim);
  }
  draft.add_if(attention.rotary, "--position-embedding-type rope");
  draft.add_if(attention.qk_norm, "--qk-layernorm");
  draft.add_if(attention.output_gate, "--attention-output-gate");
  const auto has_window = [](const TransformerLayer& layer) { return window_of(layer) > 0; };
  const auto windowed = std::ranges::find_if(model.decoder_layers, has_window);
  if (windowed == model.decoder_layers.end()) return;
  // It counts the keys before the query's own, and those after it.
  draft.add("--window-size", fmt::format("{},0", window_of(*windowed) - 1));
  if (!std::ranges::all_of(model.decoder_layers, has_window))
    draft.add("--window-attn-skip-freq", period_or_marks(model, has_window));
}

void add_megatron_delta_net(const Transformer& model, const LinearAttention& attention, LaunchDraft& draft) {
  const auto is_linear = [](const auto& layer) { return std::holds_alternative<LinearAttention>(layer.mixer); };
  draft.add("--experimental-attention-variant gdn --linear-attention-freq", period_or_marks(model, is_linear));
  draft.add("--linear-num-value-heads", attention.heads);
  draft.add("--linear-num-key-heads", attention.key_heads);
  draft.add("--linear-key-head-dim", attention.key_dim);
  draft.add("--linear-value-head-dim", attention.value_dim);
}

void add_megatron_mixture(const Transformer& model, const MixtureOfExperts& mixture, LaunchDraft& draft) {
  draft.add("--num-experts", model.experts);
  draft.add("--moe-router-topk", mixture.top_k);
  // A softmax over one chosen expert would have no gradient.
  draft.add_if(mixture.top_k == 1, "--moe-router-pre-softmax");
  draft.add("--moe-ffn-hidden-size", mixture.expert.width);
  if (mixture.shared_experts > 0) draft.add("--moe-shared-expert-intermediate-size", mixture.shared_mlp().width);
  const auto has_experts = [](const auto& layer) {
    return std::holds_alternative<MixtureOfExperts>(layer.feed_forward);
  };
  if (!std::ranges::all_of(model.decoder_layers, has_experts))
    draft.add("--moe-layer-freq", layer_marks(model, has_experts));
}

// The flags describe one attention, one MLP and one mixture, and say only which layers have them.
bool fits_megatron_flags(const Transformer& model) {
  const auto* usual = first_part<SelfAttention>(model, &TransformerLayer::mixer);
  const auto* usual_mlp = first_part<Mlp>(model, &TransformerLayer::feed_forward);
  std::set<int64_t> windows{0};
  for (const TransformerLayer& layer : model.decoder_layers) {
    if (!layer.has_mixer() || !layer.has_feed_forward()) return false;
    if (const auto* mlp = std::get_if<Mlp>(&layer.feed_forward); mlp != nullptr && *mlp != *usual_mlp) return false;
    if (const auto* linear = std::get_if<LinearAttention>(&layer.mixer)) {
      if (linear->kind != LinearAttention::Kind::kGatedDeltaNet) return false;
      continue;
    }
    SelfAttention attention = std::get<SelfAttention>(layer.mixer);
    windows.insert(std::exchange(attention.window, usual->window));
    if (attention != *usual || attention.chunk > 0 || attention.indexer || !attention.causal) return false;
  }
  return usual != nullptr && windows.size() <= 2;
}

}  // namespace

void add_megatron_model(const Transformer& model, LaunchDraft& draft) {
  draft.add("--num-layers", model.decoder_layers.size());
  draft.add("--hidden-size", model.hidden);
  if (const auto* attention = first_part<SelfAttention>(model, &TransformerLayer::mixer))
    add_megatron_attention(model, *attention, draft);
  const auto* linear = first_part<LinearAttention>(model, &TransformerLayer::mixer);
  if (linear != nullptr && linear->kind == LinearAttention::Kind::kGatedDeltaNet)
    add_megatron_delta_net(model, *linear, draft);

  const auto* mixture = first_part<MixtureOfExperts>(model, &TransformerLayer::feed_forward);
  const auto* mlp = first_part<Mlp>(model, &TransformerLayer::feed_forward);
  if (mlp == nullptr && mixture != nullptr) mlp = &mixture->expert;
  if (mlp != nullptr) draft.add(mlp->gated ? "--swiglu --ffn-hidden-size" : "--ffn-hidden-size", mlp->width);
  if (mixture != nullptr) add_megatron_mixture(model, *mixture, draft);

  if (!model.mtp_layers.empty()) draft.add("--mtp-num-layers", model.mtp_layers.size());
  draft.add_if(model.normalization == Normalization::kRmsNorm, "--normalization RMSNorm");
  draft.add_if(!model.linear_biases, "--disable-bias-linear");
  draft.add_if(!model.tied_embeddings, "--untie-embeddings-and-output-weights");
  draft.add("--vocab-size", model.vocab);
  draft.unsaid_if(!fits_megatron_flags(model), "model",
                  "these flags give its sizes, but not all its kinds of layer; add your own layer specification");
}

}  // namespace gradwire
