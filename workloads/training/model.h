#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "sim/units.h"

namespace gradwire {

// Multi-head latent attention: queries, keys and values pass through narrow projections.
struct LatentAttention {
  int64_t q_rank = 0;  // 0 projects the queries directly.
  int64_t kv_rank = 0;
  int64_t plain_width = 0;   // Of a query or key head, without position.
  int64_t rotary_width = 0;  // The rest of it.
  int64_t value_width = 0;
};

struct Transformer {
  int layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  bool gated_mlp = false;  // Such models also have rotary positions and no biases.
  bool tied_embeddings = false;
  bool causal = true;
  int64_t experts = 0;
  int64_t top_k = 0;
  int64_t expert_ffn = 0;
  int64_t shared_experts = 0;
  int dense_layers = 0;  // Of a mixture of experts: the first layers, which have none.
  std::optional<LatentAttention> mla;
  int mtp_layers = 0;  // Multi-token prediction: each adds a layer and a pass through the output head.

  int expert_layers() const { return experts > 0 ? layers - dense_layers : 0; }
  int64_t key_width() const { return mla ? mla->plain_width + mla->rotary_width : head_dim; }
  int64_t value_width() const { return mla ? mla->value_width : head_dim; }
};

// A dense layer, or a convolution seen as one: `inputs` is then channels times the window.
struct Product {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t positions = 1;  // Pixels or time steps of one sample.
  int64_t window = 1;     // Input pixels under a convolution's filter.
};

// A part of a network that is not a transformer, whose gradients become ready together.
struct Block {
  std::vector<Product> products;
  bool convolution = false;
  bool batch_norm = false;
  int64_t table = 0;  // Parameters in embedding tables: looked up, never multiplied.
  int repeats = 1;
};

using BlockList = std::vector<Block>;
using Model = std::variant<Transformer, BlockList>;

// A weight matrix, as one of `tp` tensor-parallel ranks holds it.
struct Matrix {
  enum class Split { kColumns, kRows, kNone };

  int64_t inputs = 0;
  int64_t outputs = 0;
  Split split = Split::kNone;

  double size() const { return static_cast<double>(inputs) * static_cast<double>(outputs); }
};

std::vector<Matrix> attention_matrices(const Transformer& model, int tp);
std::vector<Matrix> mlp_matrices(const Transformer& model, int64_t width, int tp);

bool is_transformer(const Model& model);
// Routed experts in a layer that has them; 0 if none does.
int64_t expert_count(const Model& model);
bool has_batch_norm(const Model& model);
int layer_count(const Model& model);
double parameter_count(const Model& model);
// Forward and backward over one sample, without recomputation. Causal attention counts half its square.
Flops model_flops(const Model& model, int64_t seq_len);

}  // namespace gradwire
