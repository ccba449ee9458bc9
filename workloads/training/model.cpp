#include "workloads/training/model.h"

#include <algorithm>

namespace gradwire {
namespace {

using Split = Matrix::Split;

double size_of(const std::vector<Matrix>& matrices) {
  double size = 0;
  for (const Matrix& matrix : matrices) size += matrix.size();
  return size;
}

// The matrices of all layers, counting `experts` of each layer's routed experts.
double layer_weights(const Transformer& model, int64_t experts) {
  const double attention = size_of(attention_matrices(model, 1));
  const double dense = attention + size_of(mlp_matrices(model, model.ffn, 1));
  const double sparse = attention + 1.0 * model.hidden * model.experts +
                        (experts + model.shared_experts) * size_of(mlp_matrices(model, model.expert_ffn, 1));
  const double prediction = (model.experts > 0 ? sparse : dense) + 2.0 * model.hidden * model.hidden;
  return (model.layers - model.expert_layers()) * dense + model.expert_layers() * sparse +
         model.mtp_layers * prediction;
}

}  // namespace

std::vector<Matrix> attention_matrices(const Transformer& model, int tp) {
  const int64_t heads = ceil_div(model.heads, tp);
  const Matrix output{heads * model.value_width(), model.hidden, Split::kRows};
  if (!model.mla) {
    return {{model.hidden, (heads + 2 * ceil_div(model.kv_heads, tp)) * model.head_dim, Split::kColumns}, output};
  }
  const LatentAttention& mla = *model.mla;
  return {{model.hidden, mla.q_rank + mla.kv_rank + mla.rotary_width, Split::kNone},
          {mla.q_rank > 0 ? mla.q_rank : model.hidden, heads * model.key_width(), Split::kColumns},
          {mla.kv_rank, heads * (mla.plain_width + mla.value_width), Split::kColumns},
          output};
}

std::vector<Matrix> mlp_matrices(const Transformer& model, int64_t width, int tp) {
  const int64_t share = ceil_div(width, tp);
  return {{model.hidden, (model.gated_mlp ? 2 : 1) * share, Split::kColumns}, {share, model.hidden, Split::kRows}};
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
  if (const auto* transformer = std::get_if<Transformer>(&model)) return transformer->layers;
  int count = 0;
  for (const Block& block : std::get<BlockList>(model)) count += block.repeats;
  return count;
}

double parameter_count(const Model& model) {
  if (const auto* shape = std::get_if<Transformer>(&model)) {
    return layer_weights(*shape, shape->experts) + (shape->tied_embeddings ? 1.0 : 2.0) * shape->vocab * shape->hidden;
  }
  double count = 0;
  for (const Block& block : std::get<BlockList>(model)) {
    count += 1.0 * block.repeats * block.table;
    for (const Product& product : block.products) count += 1.0 * block.repeats * product.inputs * product.outputs;
  }
  return count;
}

Flops model_flops(const Model& model, int64_t seq_len) {
  double products = 0;
  if (const auto* shape = std::get_if<Transformer>(&model)) {
    const double scores = (shape->causal ? 0.5 : 1.0) * seq_len * shape->heads * (shape->layers + shape->mtp_layers);
    const double heads = (1.0 + shape->mtp_layers) * shape->vocab * shape->hidden;
    products =
        seq_len * (layer_weights(*shape, shape->top_k) + heads + scores * (shape->key_width() + shape->value_width()));
  } else {
    for (const Block& block : std::get<BlockList>(model)) {
      for (const Product& product : block.products) {
        products += 1.0 * block.repeats * product.positions * product.inputs * product.outputs;
      }
    }
  }
  // A multiplication and an addition, once forward and twice backward.
  return Flops(6 * products);
}

}  // namespace gradwire
