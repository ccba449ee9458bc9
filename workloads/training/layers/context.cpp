#include "workloads/training/layers/context.h"

#include <algorithm>

namespace gradwire {
namespace {

// The next rank's keys and values arrive while this rank's are in use, so all of the cp steps but the last overlap a
// transfer. The backward pass sends their gradients round as well.
void add_ring(TransformerBuilder& layer, const AttentionTensors& own, const LayerCost& core) {
  const int steps = layer.layout().cp;
  const int hops = steps - 1;
  const Call call{Op::kSendRecv, whole_bytes(own.keys.bytes() + own.values.bytes())};
  LayerCost& cost = layer.cost;
  cost.forward.add_collective({.group = ProcessGroup::kContext, .call = call, .repeats = hops, .overlapped = true});
  cost.backward.add_collective(
      {.group = ProcessGroup::kContext, .call = call, .repeats = 2 * hops, .overlapped = true});
  cost.forward.overlap_window(ProcessGroup::kContext) += core.forward.compute * hops / steps;
  cost.backward.overlap_window(ProcessGroup::kContext) += core.backward.compute * hops / steps;
  layer.add(operators::merge_ring_steps(own.output, own.keys, own.values, steps));
}

// Attention waits for all keys and values. They are not saved, so the backward pass gathers them again, and then sums
// their gradients. Each rank holds two pieces of the sequence, to even out causal work, so they are put in order first.
void add_gathers(TransformerBuilder& layer, const AttentionTensors& own) {
  const Tensor all{(own.keys.elements + own.values.elements) * layer.layout().cp, own.keys.element_bytes};
  const Bytes size = whole_bytes(all.bytes());
  layer.cost.forward.add_collective({.group = ProcessGroup::kContext, .call = {Op::kAllGather, size}});
  for (const Op op : {Op::kAllGather, Op::kReduceScatter})
    layer.cost.backward.add_collective({.group = ProcessGroup::kContext, .call = {op, size}});
  const Tensor gradients = all;
  layer.add(MemoryBoundOperator{
      .forward = rewrites(all), .backward = rewrites(all) + rewrites(gradients), .scratch = {all, gradients}});
}

// Each rank trades its tokens of all heads for all tokens of some heads, and afterwards back. If there are too few
// heads of keys and values to go round, they are repeated.
void add_head_exchanges(TransformerBuilder& layer, const AttentionTensors& own, int64_t kv_heads) {
  const double repeats = std::max(1.0, 1.0 * layer.layout().cp / kv_heads);
  const auto repeated = [&](Tensor tensor) { return Tensor{tensor.elements * repeats, tensor.element_bytes}; };
  for (const Tensor& tensor : {own.queries, repeated(own.keys), repeated(own.values), own.output}) {
    const LayerCollective exchange{.group = ProcessGroup::kContext,
                                   .call = {Op::kAllToAll, whole_bytes(tensor.bytes())}};
    layer.cost.forward.add_collective(exchange);
    layer.cost.backward.add_collective(exchange);
    layer.add(MemoryBoundOperator{.forward = rewrites(tensor), .backward = rewrites(tensor)});
  }
}

}  // namespace

void add_context_parallelism(TransformerBuilder& layer, const AttentionTensors& tensors, int64_t kv_heads,
                             const LayerCost& core) {
  switch (layer.run().cp_method) {
    case ContextMethod::kRing: return add_ring(layer, tensors, core);
    case ContextMethod::kAllGather: return add_gathers(layer, tensors);
    case ContextMethod::kAllToAll: return add_head_exchanges(layer, tensors, kv_heads);
  }
}

}  // namespace gradwire
