#include "workloads/training/layers/builder.h"

#include <algorithm>

#include "sim/error.h"

namespace gradwire {

void LayerBuilder::add_traffic(PassCost& pass, MemoryTraffic traffic, int kernel_count) const {
  if (traffic.bytes == 0) return;
  const double efficiency = kernels_.constants().number("software.elementwise_efficiency");
  pass.add_kernels(kernels_.memory_bound(traffic.bytes / kernel_count / efficiency) * kernel_count, kernel_count);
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
  cost.forward.add_kernels(kernels_.attention_forward(op.shape, op.kernel) * op.calls, op.calls);
  cost.backward.add_kernels(kernels_.attention_backward(op.shape, op.kernel) * op.calls, op.calls);
  for (const Tensor& saved : op.saves) save(saved);
}

GemmTimes LayerBuilder::add(const GemmOperator& op) {
  const double factor = op.slowdown / kernels_.of_architecture("speed_in_training");
  const GemmTimes times{kernels_.gemm(op.forward) * factor, kernels_.gemm(op.input_gradient()) * factor,
                        kernels_.gemm(op.weight_gradient()) * factor};
  cost.forward.add_kernels(times.forward);
  cost.backward.add_kernels(times.input_gradient);
  cost.backward.add_kernels(times.weight_gradient);
  return times;
}

void LayerBuilder::accumulate_gradients(double parameters) {
  const Tensor weight{parameters, run_.element_bytes()};
  const Tensor gradient = weight;
  const Tensor sum{parameters, run_.gradient_bytes()};
  MemoryTraffic traffic = reads(gradient) + rewrites(sum);
  // With sharding, both are also copied between the layer's tensors and the collectives' flat buffers.
  if (run_.shards_gradients()) traffic = traffic + rewrites(weight) + rewrites(gradient);
  cost.backward.add_kernels(kernels_.memory_bound(traffic.bytes));
}

void LayerBuilder::recompute_from(Tensor input) {
  cost.backward.add(cost.forward);
  cost.scratch_bytes += cost.saved_bytes;
  cost.saved_bytes = input.bytes();
}

}  // namespace gradwire
