#include "workloads/training/model.h"

#include <algorithm>

namespace gradwire {
namespace {

// Of a model or a part of one. Norms and biases are too small to count.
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
  const double keys_seen = (attention.causal ? 0.5 : 1.0) * seq_len;
  size.multiply_adds += keys_seen * attention.heads * (attention.key_width() + attention.value_width());
  return size;
}

ModelSize size_of(const Mlp& mlp, const Transformer& model) { return size_of(weights_of(mlp, model.hidden, 1)); }

ModelSize size_of(const MixtureOfExperts& mixture, const Transformer& model) {
  const ModelSize expert = size_of(mixture.expert, model);
  const double router = 1.0 * model.hidden * model.experts;
  return {router + (model.experts + mixture.shared_experts) * expert.parameters,
          router + (mixture.top_k + mixture.shared_experts) * expert.multiply_adds};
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
  const WeightMatrix output{heads * attention.value_width(), hidden, kRow};
  if (!attention.mla) {
    const WeightMatrix qkv{hidden, (heads + 2 * ceil_div(attention.kv_heads, tp)) * attention.head_dim, kColumn};
    return {qkv, output};
  }
  const LatentAttention& mla = *attention.mla;
  const WeightMatrix down{hidden, mla.q_rank + mla.kv_rank + mla.rope_width, kDuplicated};
  const WeightMatrix q_up{mla.q_rank > 0 ? mla.q_rank : hidden, heads * attention.key_width(), kColumn};
  const WeightMatrix kv_up{mla.kv_rank, heads * (mla.nope_width + mla.value_width), kColumn};
  return {down, q_up, kv_up, output};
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
  return std::visit([](const auto& kind) { return kind.heads; }, mixer);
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
