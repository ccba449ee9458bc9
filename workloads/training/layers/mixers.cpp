#include "sim/error.h"
#include "workloads/training/layers/transformer_builder.h"

namespace gradwire {
namespace {

// Megatron's name for what lies between attention's projections, as one GPU runs it.
struct CoreAttention {
  AttentionShape shape;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor output;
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
                    .causal = attention.causal},
          .queries = layer.tensor(layer.tokens(), heads * attention.key_width()),
          .keys = layer.tensor(layer.tokens(), kv_heads * attention.key_width()),
          .values = layer.tensor(layer.tokens(), kv_heads * attention.value_width()),
          .output = layer.tensor(layer.tokens(), heads * attention.value_width())};
}

void add_projections(TransformerBuilder& layer, const SelfAttention& attention) {
  GemmTimes column_parallel;
  GemmTimes row_parallel;
  for (const WeightMatrix& weight : weights_of(attention, layer.model().hidden, layer.layout().tp)) {
    using enum WeightMatrix::Parallel;
    const GemmTimes times =
        layer.add_linear(weight, weight.parallel == kDuplicated ? layer.local_tokens() : layer.tokens());
    if (weight.parallel == kColumn) column_parallel = times;
    if (weight.parallel == kRow) row_parallel = times;
  }
  layer.enter_tensor_parallel_region(layer.tokens(), column_parallel);
  layer.leave_tensor_parallel_region(layer.tokens(), row_parallel);
  if (layer.recomputes_gemms()) layer.cost.backward.add_kernels(row_parallel.forward);
}

LayerCost fused_core_cost(const CoreAttention& core, const TrainingRun& run, const KernelModel& kernels) {
  LayerBuilder part(run, kernels);
  // With context parallelism, each rank's keys take a call of their own.
  AttentionShape shape = core.shape;
  shape.keys /= run.layout.cp;
  part.add(FusedAttentionOperator{.shape = shape,
                                  .kernel = run.software.attention_kernel,
                                  .calls = run.layout.cp,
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
  if (run.layout.recompute == Recompute::kSelective) part.recompute_from({});
  // Its own inputs and the output projection's are saved, recomputed or not.
  for (const Tensor& tensor : {core.queries, core.keys, core.values, core.output}) part.save(tensor);
  return part.cost;
}

// The next rank's keys and values arrive while this rank's are in use, so all of the cp steps but the last overlap a
// transfer. The backward pass sends their gradients round as well.
void add_ring_attention(TransformerBuilder& layer, const CoreAttention& core, const LayerCost& core_cost) {
  const int steps = layer.layout().cp;
  const int hops = steps - 1;
  const Call call{Op::kSendRecv, whole_bytes(core.keys.bytes() + core.values.bytes())};
  LayerCost& cost = layer.cost;
  cost.forward.add_collective({.group = ProcessGroup::kContext, .call = call, .repeats = hops, .overlapped = true});
  cost.backward.add_collective(
      {.group = ProcessGroup::kContext, .call = call, .repeats = 2 * hops, .overlapped = true});
  cost.forward.overlap_window(ProcessGroup::kContext) += core_cost.forward.compute * hops / steps;
  cost.backward.overlap_window(ProcessGroup::kContext) += core_cost.backward.compute * hops / steps;
  layer.add(operators::merge_ring_steps(core.output, core.keys, core.values, steps));
}

}  // namespace

void add_mixer(TransformerBuilder& layer, const SelfAttention& attention) {
  add_projections(layer, attention);
  const CoreAttention core = core_of(layer, attention);
  const bool is_fused = layer.software().fused_elementwise;
  layer.add(operators::split_qkv(core.queries, core.keys, core.values, /*is_view=*/is_fused));
  if (attention.rotary) {
    layer.add(is_fused ? operators::fused_rotary(core.queries, core.keys)
                       : operators::eager_rotary(core.queries, core.keys));
  }
  const LayerCost core_cost = layer.run().fused_attention ? fused_core_cost(core, layer.run(), layer.kernels())
                                                          : unfused_core_cost(core, layer.run(), layer.kernels());
  layer.cost.add(core_cost);
  if (layer.layout().cp > 1) add_ring_attention(layer, core, core_cost);
}

}  // namespace gradwire
