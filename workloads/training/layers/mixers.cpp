#include <algorithm>

#include "sim/error.h"
#include "workloads/training/layers/context.h"

namespace gradwire {
namespace {

// Megatron's name for what lies between attention's projections, as one GPU runs it.
struct CoreAttention {
  AttentionShape shape;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor output;
  int64_t chunk = 0;
};

CoreAttention core_of(const TransformerBuilder& layer, const SelfAttention& attention) {
  const Layout& layout = layer.layout();
  precondition(attention.heads % layout.tp == 0, "tp divides the attention heads");
  const int64_t heads = attention.heads / layout.tp;
  const int64_t kv_heads = attention.mla ? heads : ceil_div(attention.kv_heads, layout.tp);
  return {.shape = {.heads = layer.sequences() * heads,
                    .queries = layer.run().seq_len / layout.cp,
                    .keys = layer.run().seq_len,
                    .key_width = attention.key_width(),
                    .value_width = attention.value_width(),
                    .causal = attention.causal,
                    .window = attention.indexer ? attention.indexer->top_k : attention.window,
                    .dropout = layer.software().dropout},
          .queries = layer.tensor(layer.tokens(), heads * attention.key_width()),
          .keys = layer.tensor(layer.tokens(), kv_heads * attention.key_width()),
          .values = layer.tensor(layer.tokens(), kv_heads * attention.value_width()),
          .output = layer.tensor(layer.tokens(), heads * attention.value_width()),
          .chunk = attention.chunk};
}

void add_projections(TransformerBuilder& layer, const SelfAttention& attention) {
  const GemmTimes row_parallel = layer.add_projections(weights_of(attention, layer.model().hidden, layer.layout().tp));
  if (layer.recomputes_gemms()) layer.cost.backward.add_gemm(row_parallel.forward);
}

LayerCost fused_core_cost(const CoreAttention& core, const TrainingRun& run, const KernelModel& kernels) {
  LayerBuilder part(run, kernels);
  // In a context-parallel ring, each rank's keys take a call of their own, unless a query sees only some keys.
  AttentionShape shape = core.shape;
  if (core.chunk > 0) shape.keys = std::min(shape.keys, core.chunk);
  const bool sees_all = shape.keys == run.seq_len && (shape.window == 0 || shape.window >= shape.keys);
  const int calls = sees_all && run.cp_method == ContextMethod::kRing ? run.layout.cp : 1;
  shape.keys /= calls;
  if (sees_all) shape.window = 0;
  part.add(FusedAttentionOperator{.shape = shape,
                                  .kernel = run.software.attention_kernel,
                                  .calls = calls,
                                  .saves = {core.queries, core.keys, core.values, core.output}});
  part.add(operators::attention_backward_extras(core.output));
  return part.cost;
}

LayerCost unfused_core_cost(const CoreAttention& core, const TrainingRun& run, const KernelModel& kernels) {
  LayerBuilder part(run, kernels);
  const AttentionShape& shape = core.shape;
  const MathFormat format = run.plain_format(kernels.gpu());
  const Tensor scores = part.tensor(shape.heads * shape.queries, shape.keys);
  part.add(GemmOperator{{shape.queries, shape.keys, shape.key_width, shape.heads, format}});
  part.add(run.software.fused_elementwise ? operators::fused_softmax(scores, shape.causal)
                                          : operators::eager_softmax(scores));
  if (run.software.dropout) {
    part.add(operators::dropout(scores));
    part.save(scores);  // What is left of them is the next GEMM's input.
  }
  part.add(GemmOperator{{shape.queries, shape.value_width, shape.keys, shape.heads, format}});
  part.add(operators::merge_heads(core.output));
  if (run.recomputes(&RecomputedModules::core_attn)) part.recompute_from({});
  // Its own inputs and the output projection's are saved, recomputed or not.
  for (const Tensor& tensor : {core.queries, core.keys, core.values, core.output}) part.save(tensor);
  return part.cost;
}

void add_qk_norm(TransformerBuilder& layer, const CoreAttention& core) {
  for (const Tensor& input : {core.queries, core.keys})
    layer.add(layer.software().fused_norm ? operators::fused_norm(input) : operators::eager_rms_norm(input));
}

// The indexer scores every key, as attention with no values would, and writes one sum over its heads for each. Only the
// chosen keys have gradients. Every tensor-parallel rank runs it for its own tokens.
void add_indexer(TransformerBuilder& layer, const Indexer& indexer, const CoreAttention& core) {
  const KernelModel& kernels = layer.kernels();
  const AttentionKernel kernel = layer.software().attention_kernel;
  AttentionShape shape{.heads = indexer.heads,
                       .queries = layer.local_tokens(),
                       .keys = core.shape.keys,
                       .key_width = indexer.head_dim,
                       .value_width = 0,
                       .causal = core.shape.causal};
  layer.cost.forward.add_attention(kernels.attention_forward(shape, kernel), 1);
  shape.window = indexer.top_k;
  layer.cost.backward.add_attention(kernels.attention_backward(shape, kernel), 1);

  const Tensor scores{(shape.causal ? 0.5 : 1.0) * shape.queries * shape.keys, sizeof(float)};
  const Tensor chosen{1.0 * shape.queries * std::min(indexer.top_k, shape.keys), sizeof(int32_t)};
  const Tensor queries = layer.tensor(shape.queries, indexer.heads * indexer.head_dim);
  layer.add(
      MemoryBoundOperator{.forward = writes(scores) + reads(scores) + writes(chosen), .saves = {queries, chosen}});
}

}  // namespace

void add_mixer(TransformerBuilder& layer, const SelfAttention& attention) {
  add_projections(layer, attention);
  const CoreAttention core = core_of(layer, attention);
  const bool is_fused = layer.software().fused_elementwise;
  layer.add(operators::split_qkv(core.queries, core.keys, core.values, /*is_view=*/is_fused));
  if (attention.qk_norm) add_qk_norm(layer, core);
  if (attention.indexer) add_indexer(layer, *attention.indexer, core);
  if (attention.rotary) {
    layer.add(is_fused ? operators::fused_rotary(core.queries, core.keys)
                       : operators::eager_rotary(core.queries, core.keys, layer.run().weight_bytes()));
  }
  const LayerCost core_cost = layer.run().fused_attention ? fused_core_cost(core, layer.run(), layer.kernels())
                                                          : unfused_core_cost(core, layer.run(), layer.kernels());
  layer.cost.add(core_cost);
  if (layer.layout().cp > 1) {
    const int64_t kv_heads = ceil_div(attention.mla ? attention.heads : attention.kv_heads, layer.layout().tp);
    add_context_parallelism(layer, {core.queries, core.keys, core.values, core.output}, kv_heads, core_cost);
  }
  if (attention.output_gate) {
    // A sigmoid gate moves the same bytes as SwiGLU's.
    const Tensor gate_and_output{2 * core.output.elements, core.output.element_bytes};
    layer.add(is_fused ? operators::fused_swiglu(gate_and_output) : operators::eager_swiglu(gate_and_output));
  }
}

}  // namespace gradwire
