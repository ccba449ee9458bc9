#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sim/units.h"

namespace gradwire {

// Multi-head latent attention: queries, keys and values pass through narrow projections.
struct LatentAttention {
  int64_t q_rank = 0;  // 0 projects the queries directly.
  int64_t kv_rank = 0;
  int64_t nope_width = 0;  // The part of a query or key head that has no position.
  int64_t rope_width = 0;  // The rest of it.
  int64_t value_width = 0;

  bool operator==(const LatentAttention&) const = default;
};

// DeepSeek's sparse attention: a small indexer scores every key, and a query attends only to its `top_k` best.
struct Indexer {
  int64_t top_k = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;

  bool operator==(const Indexer&) const = default;
};

struct SelfAttention {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  std::optional<LatentAttention> mla;  // It takes the place of kv_heads and head_dim.
  bool causal = true;
  bool rotary = false;
  bool qk_norm = false;
  bool output_gate = false;  // A further projection of the input scales the heads' output.
  // At most one of these three limits the keys that a query sees.
  int64_t window = 0;  // The nearest so many; 0 for no limit.
  int64_t chunk = 0;   // Those in its own block of so many tokens; 0 for no blocks.
  std::optional<Indexer> indexer;

  int64_t key_width() const { return mla ? mla->nope_width + mla->rope_width : head_dim; }
  int64_t value_width() const { return mla ? mla->value_width : head_dim; }
  bool operator==(const SelfAttention&) const = default;
};

// Each head carries a key_dim x value_dim state along the sequence: a token decays it, writes its key and value into
// it, and reads it with its query. A gated norm follows. In Mamba-2's terms the query, key, value and gate are C, B, x
// and z, key_dim is the state's size, and key_heads its groups.
struct LinearAttention {
  enum class Kind {
    kMamba2,
    kGatedDeltaNet,  // It first erases what the state holds for the key.
    kKimiDelta,      // The same, with a decay for each channel. That and the gate come through narrow projections.
    kLightning,      // A fixed decay, and no convolution.
  };

  Kind kind = Kind::kMamba2;
  int64_t heads = 0;
  int64_t key_heads = 0;  // Several heads may share a query and a key.
  int64_t key_dim = 0;
  int64_t value_dim = 0;

  bool has_delta_rule() const { return kind == Kind::kGatedDeltaNet || kind == Kind::kKimiDelta; }
  // Training kernels attend within blocks of so many tokens, and keep a state only between blocks.
  int64_t block() const { return has_delta_rule() ? 64 : 128; }
  bool operator==(const LinearAttention&) const = default;
};

struct Mlp {
  int64_t width = 0;
  bool gated = false;

  bool operator==(const Mlp&) const = default;
};

// Each token goes through `top_k` of the model's routed experts, and through all of the shared ones.
struct MixtureOfExperts {
  Mlp expert;
  int64_t top_k = 0;
  int64_t shared_experts = 0;
  int64_t shared_width = 0;  // Of each; 0 for a routed expert's.

  // The shared experts run as one wide MLP.
  Mlp shared_mlp() const { return {shared_experts * (shared_width > 0 ? shared_width : expert.width), expert.gated}; }
  bool operator==(const MixtureOfExperts&) const = default;
};

// In place of the part that a layer lacks.
struct Absent {
  bool operator==(const Absent&) const = default;
};

// A mixer carries information between tokens, and a feed-forward part works on each token alone. A new kind of either
// is counted in model.cpp, and gets its operators in layers/.
using Mixer = std::variant<SelfAttention, LinearAttention, Absent>;
using FeedForward = std::variant<Mlp, MixtureOfExperts, Absent>;

struct TransformerLayer {
  Mixer mixer;
  FeedForward feed_forward;

  bool has_mixer() const { return !std::holds_alternative<Absent>(mixer); }
  bool has_feed_forward() const { return !std::holds_alternative<Absent>(feed_forward); }
  bool operator==(const TransformerLayer&) const = default;
};

enum class Normalization { kLayerNorm, kRmsNorm };

struct Transformer {
  std::vector<TransformerLayer> decoder_layers;
  // Multi-token prediction: each also adds a projection before it, and a pass through the output layer.
  std::vector<TransformerLayer> mtp_layers;
  int64_t hidden = 0;
  int64_t vocab = 0;
  int64_t experts = 0;  // Routed ones in each mixture. Expert parallelism divides all mixtures alike.
  Normalization normalization = Normalization::kLayerNorm;
  bool linear_biases = true;
  bool tied_embeddings = false;
};

// A dense layer, or a convolution seen as one GEMM: `inputs` is then channels times the window.
struct BlockGemm {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t positions = 1;  // Pixels or time steps of one sample.
  int64_t window = 1;     // Input pixels under a convolution's filter.
};

// A part of a network that is not a transformer, whose gradients become ready together.
struct Block {
  std::vector<BlockGemm> gemms;
  bool convolution = false;
  bool batch_norm = false;
  int64_t table = 0;  // Parameters in embedding tables: looked up, never multiplied.
  int repeats = 1;
};

using BlockList = std::vector<Block>;
using Model = std::variant<Transformer, BlockList>;

// A linear layer's weight, as one tensor-parallel rank holds it.
struct WeightMatrix {
  // Megatron's column-parallel layers divide their outputs among the ranks, and its row-parallel ones their inputs.
  enum class Parallel { kColumn, kRow, kDuplicated };

  int64_t inputs = 0;
  int64_t outputs = 0;
  Parallel parallel = Parallel::kDuplicated;

  double size() const { return static_cast<double>(inputs) * static_cast<double>(outputs); }
};

// In the order in which they run. The last is row-parallel, and the one before it column-parallel.
std::vector<WeightMatrix> weights_of(const SelfAttention& attention, int64_t hidden, int tp);
std::vector<WeightMatrix> weights_of(const LinearAttention& attention, int64_t hidden, int tp);
std::vector<WeightMatrix> weights_of(const Mlp& mlp, int64_t hidden, int tp);
// It joins the hidden state and the next token's embedding, before a layer of multi-token prediction.
WeightMatrix mtp_projection(int64_t hidden, int tp);

// What tensor parallelism shares out; 0 if there is no mixer.
int64_t head_count(const Mixer& mixer);
// By a query, on average over a sequence.
double keys_seen(const SelfAttention& attention, int64_t seq_len);
// For one token in one head, in the forward pass between the projections.
double multiply_adds_in_head(const LinearAttention& attention);

bool is_transformer(const Model& model);
// Routed experts in a layer that has them; 0 if the model has none.
int64_t expert_count(const Model& model);
bool has_batch_norm(const Model& model);
// Names the kinds of layer in the model whose time no measurement has checked.
std::vector<std::string> unmeasured_layer_kinds(const Model& model);
int layer_count(const Model& model);
double parameter_count(const Model& model);
// Forward and backward over one sample, without recomputation. Attention counts only the keys that a query sees.
Flops model_flops(const Model& model, int64_t seq_len);

}  // namespace gradwire
