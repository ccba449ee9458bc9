#include "workloads/training/layer_writer.h"

#include <algorithm>

namespace gradwire {

Duration LayerWriter::moving(double bytes, int kernels) const {
  return kernels_.memory_bound(bytes / kernels / kernels_.constants().number("software.elementwise_efficiency")) *
         kernels;
}

void LayerWriter::elementwise(double bytes, double forward_moves, double backward_moves, int kernels) {
  if (forward_moves > 0) layer.forward.run(moving(bytes * forward_moves, kernels), kernels);
  if (backward_moves > 0) layer.backward.run(moving(bytes * backward_moves, kernels), kernels);
}

ProductTimes LayerWriter::multiply(const Gemm& shape, double slowdown) {
  const double factor = slowdown / kernels_.of_architecture("speed_in_training");
  const ProductTimes times{kernels_.gemm(shape) * factor,
                           kernels_.gemm({shape.m, shape.k, shape.n, shape.batch, shape.format}) * factor,
                           kernels_.gemm({shape.n, shape.k, shape.m, shape.batch, shape.format, true}) * factor};
  layer.forward.run(times.forward);
  layer.backward.run(times.input_gradient + times.weight_gradient, 2);
  return times;
}

void LayerWriter::accumulate(double parameters) {
  // With sharding, weights and gradients are also copied between the layer's tensors and the collectives' flat buffers.
  const double flattening = run_.shards_gradients() ? 4 * run_.element_bytes() : 0;
  const double bytes = parameters * (run_.element_bytes() + 2 * run_.gradient_bytes() + flattening);
  layer.backward.run(kernels_.memory_bound(bytes));
}

void LayerWriter::need_scratch(double bytes) { layer.scratch_bytes = std::max(layer.scratch_bytes, bytes); }

void LayerWriter::recompute(double input_bytes) {
  layer.backward.add(layer.forward);
  layer.scratch_bytes += layer.kept_bytes;
  layer.kept_bytes = input_bytes;
}

void LayerWriter::append(const Layer& part) {
  layer.forward.add(part.forward);
  layer.backward.add(part.backward);
  layer.parameters.dense += part.parameters.dense;
  layer.parameters.expert += part.parameters.expert;
  keep(part.kept_bytes);
  need_scratch(part.scratch_bytes);
}

}  // namespace gradwire
