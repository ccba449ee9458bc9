#include "workloads/training/layers/builder.h"

#include <algorithm>

#include "sim/error.h"

namespace gradwire {

void LayerBuilder::add_traffic(PassCost& pass, MemoryTraffic traffic, int kernel_count) const {
  const double bytes = traffic.bytes + traffic.indexed_bytes;
  if (bytes == 0) return;
  // PyTorch's plain kernels run as fast as a copy. Fused ones do more with each byte, and are slower.
  const double efficiency =
      run_.software.fused_elementwise ? kernels_.constants().number("software.elementwise_efficiency") : 1;
  Duration time = kernels_.memory_bound(bytes / kernel_count / efficiency) * kernel_count;
  if (traffic.indexed_elements > 0) {
    const Duration moving = kernels_.memory_bound(traffic.indexed_bytes / efficiency) - kernels_.memory_bound(0);
    time += std::max(Duration(), kernels_.index_bound(traffic.indexed_elements) - moving);
  }
  pass.add_kernels(time, kernel_count);
}

void LayerBuilder::add(const MemoryBoundOperator& op) {
  precondition(op.kernels > 0, "an operator has a kernel");
  add_traffic(cost.forward, op.forward, op.kernels);
  add_traffic(cost.backward, op.backward, op.kernels);
  for (const Tensor& saved : op.saves) save(saved);
  double scratch_bytes = 0;
  for (const Tensor& scratch : op.scratch) scratch_bytes += scratch.bytes();
  cost.scratch_bytes = std::max(cost.scratch_bytes, scratch_bytes);
}

void LayerBuilder::add(const FusedAttentionOperator& op) {
  AttentionShape shape = op.shape;
  AttentionKernel kernel = op.kernel;
  if (shape.window > 0 && shape.window < shape.keys && !run_.software.window_kernel) {
    // The window comes as a dense mask, so no tile is skipped, and loading it holds the kernel to an older one's speed.
    // Each layer keeps its mask, and keys and values repeated for every head.
    shape.window = 0;
    shape.causal = false;
    kernel = std::min(kernel, AttentionKernel::kFlash2);
    save(tensor(run_.layout.micro_batch * shape.queries, shape.keys));
    save(tensor(shape.heads * shape.queries, shape.key_width + shape.value_width));
  }
  const Duration forward = kernels_.attention_forward(shape, kernel) * op.calls;
  cost.forward.add_attention(forward, op.calls);
  cost.backward.add_attention(kernels_.attention_backward(shape, kernel) * op.calls, op.calls);
  if (run_.recomputes(&RecomputedModules::core_attn)) cost.backward.add_attention(forward, op.calls);
  for (const Tensor& saved : op.saves) save(saved);
}

GemmTimes LayerBuilder::add(const GemmOperator& op) {
  const auto time_of = [&](const Gemm& shape) {
    return (op.is_grouped ? kernels_.grouped_gemm(shape) : kernels_.gemm(shape)) * op.slowdown;
  };
  GemmTimes times{time_of(op.forward), time_of(op.input_gradient()), {}};
  cost.forward.add_gemm(times.forward);
  cost.backward.add_gemm(times.input_gradient);
  if (op.is_frozen) return times;
  times.weight_gradient = time_of(op.weight_gradient());
  cost.backward.add_gemm(times.weight_gradient);
  return times;
}

void LayerBuilder::cast_weights(double parameters) {
  if (run_.weight_bytes() == run_.element_bytes()) return;
  const Tensor copy{parameters, run_.element_bytes()};
  MemoryBoundOperator op = operators::cast(copy.widened(), copy);
  if (run_.lora_rank > 0) op.backward = {};
  op.saves = {copy};
  add(op);
}

void LayerBuilder::accumulate_gradients(double parameters) {
  const Tensor weight{parameters, run_.weight_bytes()};
  const Tensor gradient = weight;
  const Tensor sum{parameters, run_.gradient_bytes()};
  MemoryTraffic traffic = reads(gradient) + rewrites(sum);
  if (run_.shards_gradients()) {
    // Both are copied between the layer's tensors and the collectives' flat buffers. FSDP sums only its own shard.
    if (!run_.software.gradient_buffers) traffic = {};
    traffic = traffic + rewrites(weight) + reads(gradient) + writes(sum);
  } else if (!run_.software.gradient_buffers) {
    // The first micro-batch's gradient becomes the sum.
    if (run_.micro_batches() <= 1) return;
    traffic = traffic * (1 - 1.0 / run_.micro_batches());
  }
  cost.backward.add_kernels(kernels_.memory_bound(traffic.bytes));
}

void LayerBuilder::recompute_from(Tensor input) {
  cost.backward.add(cost.forward);
  cost.scratch_bytes += cost.saved_bytes;
  cost.saved_bytes = input.bytes();
}

}  // namespace gradwire
