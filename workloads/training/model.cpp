#include "workloads/training/model.h"

#include <algorithm>
#include <set>

namespace gradwire {
namespace {

// Of a model or a part of one. Norms, biases and short convolutions are too small to count.
struct ModelSize {
  double parameters = 0;
  double multiply_adds = 0;  // In the forward pass of one token, or of one sample where there are no tokens.

  void add(const ModelSize& other, double times = 1) {
    parameters += other.parameters * times;
    multiply_adds += other.multiply_adds * times;
  }
};

// A token meets each weight of a matrix once.
ModelSize size_of(const std::vector<WeightMatrix>& matrices) {
  ModelSize size;
  for (const WeightMatrix& matrix : matrices) size.add({matrix.size(), matrix.size()});
  return size;
}

ModelSize size_of(const SelfAttention& attention, const Transformer& model, int64_t seq_len) {
  ModelSize size = size_of(weights_of(attention, model.hidden, 1));
  // In each head, a query is multiplied with every key that it sees, and each score with that key's value.
  size.multiply_adds +=
      keys_seen(attention, seq_len) * attention.heads * (attention.key_width() + attention.value_width());
  if (const auto& indexer = attention.indexer) {
    // It scores every key going forward, but only the chosen ones have gradients. This is the mean of the three passes.
    const double scored = ((attention.causal ? 0.5 : 1.0) * seq_len + 2 * keys_seen(attention, seq_len)) / 3;
    size.multiply_adds += scored * indexer->heads * indexer->head_dim;
  }
  return size;
}

ModelSize size_of(const LinearAttention& attention, const Transformer& model, int64_t /*seq_len*/) {
  ModelSize size = size_of(weights_of(attention, model.hidden, 1));
  size.multiply_adds += attention.heads * multiply_adds_in_head(attention);
  return size;
}

ModelSize size_of(Absent /*none*/, const Transformer& /*model*/, int64_t /*seq_len*/ = 0) { return {}; }

ModelSize size_of(const Mlp& mlp, const Transformer& model) { return size_of(weights_of(mlp, model.hidden, 1)); }

ModelSize size_of(const MixtureOfExperts& mixture, const Transformer& model) {
  const ModelSize expert = size_of(mixture.expert, model);
  const double router = 1.0 * model.hidden * model.experts;
  ModelSize size{router + model.experts * expert.parameters, router + mixture.top_k * expert.multiply_adds};
  size.add(size_of(mixture.shared_mlp(), model));
  return size;
}

ModelSize size_of(const Transformer& model, int64_t seq_len) {
  ModelSize size;
  for (const auto* layers : {&model.decoder_layers, &model.mtp_layers}) {
    for (const TransformerLayer& layer : *layers) {
      size.add(std::visit([&](const auto& mixer) { return size_of(mixer, model, seq_len); }, layer.mixer));
      size.add(std::visit([&](const auto& part) { return size_of(part, model); }, layer.feed_forward));
    }
  }
  const double mtp_layers = model.mtp_layers.size();
  size.add(size_of({mtp_projection(model.hidden, 1)}), mtp_layers);
  // The embedding is looked up, so only the output layer multiplies: once for each token that it predicts.
  const double table = 1.0 * model.vocab * model.hidden;
  size.add({(model.tied_embeddings ? 1 : 2) * table, (1 + mtp_layers) * table});
  return size;
}

ModelSize size_of(const BlockList& blocks) {
  ModelSize size;
  for (const Block& block : blocks) {
    size.add({.parameters = 1.0 * block.table}, block.repeats);
    for (const BlockGemm& gemm : block.gemms) {
      const double weights = 1.0 * gemm.inputs * gemm.outputs;
      size.add({weights, weights * gemm.positions}, block.repeats);
    }
  }
  return size;
}

}  // namespace

std::vector<WeightMatrix> weights_of(const SelfAttention& attention, int64_t hidden, int tp) {
  using enum WeightMatrix::Parallel;
  const int64_t heads = ceil_div(attention.heads, tp);
  const int64_t output_width = heads * attention.value_width();
  const int64_t q_inputs = attention.mla && attention.mla->q_rank > 0 ? attention.mla->q_rank : hidden;
  std::vector<WeightMatrix> weights;
  if (const auto& indexer = attention.indexer) {
    // Its heads share one key, and each has a weight in the score.
    weights.push_back({hidden, indexer->head_dim + indexer->heads, kDuplicated});
    weights.push_back({q_inputs, indexer->heads * indexer->head_dim, kDuplicated});
  }
  if (attention.output_gate) weights.push_back({hidden, output_width, kColumn});
  if (const auto& mla = attention.mla) {
    const WeightMatrix down{hidden, mla->q_rank + mla->kv_rank + mla->rope_width, kDuplicated};
    const WeightMatrix q_up{q_inputs, heads * attention.key_width(), kColumn};
    const WeightMatrix kv_up{mla->kv_rank, heads * (mla->nope_width + mla->value_width), kColumn};
    weights.insert(weights.end(), {down, q_up, kv_up});
  } else {
    weights.push_back({hidden, (heads + 2 * ceil_div(attention.kv_heads, tp)) * attention.head_dim, kColumn});
  }
  weights.push_back({output_width, hidden, kRow});
  return weights;
}

std::vector<WeightMatrix> weights_of(const LinearAttention& attention, int64_t hidden, int tp) {
  using enum WeightMatrix::Parallel;
  using enum LinearAttention::Kind;
  const int64_t heads = ceil_div(attention.heads, tp);
  const int64_t values = heads * attention.value_dim;
  const int64_t qkv = 2 * ceil_div(attention.key_heads, tp) * attention.key_dim + values;
  const WeightMatrix output{values, hidden, kRow};
  if (attention.kind == kKimiDelta) {
    const int64_t rank = attention.value_dim;
    const WeightMatrix down{hidden, 2 * rank, kDuplicated};
    const WeightMatrix decay_up{rank, heads * attention.key_dim, kColumn};
    const WeightMatrix gate_up{rank, values, kColumn};
    return {down, decay_up, gate_up, {hidden, qkv + heads, kColumn}, output};
  }
  const int64_t gate = values;
  const int64_t decays = attention.kind == kLightning ? 0 : heads;
  const int64_t write_strengths = attention.has_delta_rule() ? heads : 0;
  return {{hidden, qkv + gate + decays + write_strengths, kColumn}, output};
}

std::vector<WeightMatrix> weights_of(const Mlp& mlp, int64_t hidden, int tp) {
  using enum WeightMatrix::Parallel;
  const int64_t width = ceil_div(mlp.width, tp);
  const WeightMatrix fc1{hidden, (mlp.gated ? 2 : 1) * width, kColumn};
  const WeightMatrix fc2{width, hidden, kRow};
  return {fc1, fc2};
}

WeightMatrix mtp_projection(int64_t hidden, int tp) {
  return {2 * hidden, ceil_div(hidden, tp), WeightMatrix::Parallel::kColumn};
}

int64_t head_count(const Mixer& mixer) {
  if (const auto* attention = std::get_if<SelfAttention>(&mixer)) return attention->heads;
  const auto* linear = std::get_if<LinearAttention>(&mixer);
  return linear ? linear->heads : 0;
}

double keys_seen(const SelfAttention& attention, int64_t seq_len) {
  const double share = attention.causal ? 0.5 : 1.0;
  if (attention.chunk > 0) {
    const double rest = seq_len % attention.chunk;  // A last, shorter block.
    return share * ((seq_len - rest) * attention.chunk + rest * rest) / seq_len;
  }
  const int64_t limit = attention.indexer ? attention.indexer->top_k : attention.window;
  if (limit == 0 || limit >= seq_len) return share * seq_len;
  // Under a causal mask, the first `limit` queries see half as many.
  return attention.causal ? limit * (1 - 0.5 * limit / seq_len) : limit;
}

// Within a block, kernels multiply whole squares and mask them afterwards.
double multiply_adds_in_head(const LinearAttention& attention) {
  const double block = attention.block();
  const double state = 1.0 * attention.key_dim * attention.value_dim;
  const double weighted_values = block * attention.value_dim;
  double scores = block * attention.key_dim;
  // Mamba-2's heads share their group's scores, and apply their own decay afterwards.
  if (attention.kind == LinearAttention::Kind::kMamba2) scores *= 1.0 * attention.key_heads / attention.heads;
  const double plain = scores + weighted_values + 2 * state;  // The state is written once and read once.
  if (!attention.has_delta_rule()) return plain;
  // Keys are scored against keys, that triangle's inverse transforms keys and values, and the state is read again.
  return plain + scores + block * (attention.key_dim + attention.value_dim) + state;
}

bool is_transformer(const Model& model) { return std::holds_alternative<Transformer>(model); }

int64_t expert_count(const Model& model) {
  const auto* transformer = std::get_if<Transformer>(&model);
  return transformer ? transformer->experts : 0;
}

bool has_batch_norm(const Model& model) {
  const auto* blocks = std::get_if<BlockList>(&model);
  return blocks && std::ranges::any_of(*blocks, &Block::batch_norm);
}

std::vector<std::string> unmeasured_layer_kinds(const Model& model) {
  const auto* transformer = std::get_if<Transformer>(&model);
  if (!transformer) return {};
  std::set<std::string> kinds;
  for (const TransformerLayer& layer : transformer->decoder_layers) {
    if (const auto* linear = std::get_if<LinearAttention>(&layer.mixer))
      kinds.insert(linear->kind == LinearAttention::Kind::kMamba2 ? "Mamba-2" : "linear attention");
    const auto* attention = std::get_if<SelfAttention>(&layer.mixer);
    if (attention && attention->indexer) kinds.insert("sparse attention");
    if (attention && attention->chunk > 0) kinds.insert("chunked attention");
  }
  return {kinds.begin(), kinds.end()};
}

int layer_count(const Model& model) {
  if (const auto* transformer = std::get_if<Transformer>(&model)) return std::ssize(transformer->decoder_layers);
  int count = 0;
  for (const Block& block : std::get<BlockList>(model)) count += block.repeats;
  return count;
}

double parameter_count(const Model& model) {
  const auto* transformer = std::get_if<Transformer>(&model);
  return (transformer ? size_of(*transformer, 1) : size_of(std::get<BlockList>(model))).parameters;
}

Flops model_flops(const Model& model, int64_t seq_len) {
  const auto* transformer = std::get_if<Transformer>(&model);
  const double multiply_adds = transformer ? seq_len * size_of(*transformer, seq_len).multiply_adds
                                           : size_of(std::get<BlockList>(model)).multiply_adds;
  // A multiplication and an addition, once forward and twice backward.
  return Flops(6 * multiply_adds);
}

}  // namespace gradwire
