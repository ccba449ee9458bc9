#pragma once

#include "workloads/training/layer.h"

namespace gradwire {

// The times of a weight matrix's three products.
struct ProductTimes {
  Duration forward;
  Duration input_gradient;
  Duration weight_gradient;
};

// Adds up a layer, operator by operator.
class LayerWriter {
 public:
  LayerWriter(const TrainingRun& run, const KernelModel& kernels) : run_(run), kernels_(kernels) {}

  // A memory-bound operator that moves a tensor of `bytes` so many times in each direction, in so many kernels.
  void elementwise(double bytes, double forward_moves, double backward_moves, int kernels = 1);
  // `shape` is the forward product: rows by outputs by inputs.
  ProductTimes multiply(const Gemm& shape, double slowdown = 1);
  // Adds new gradients of these parameters to their sum, in a kernel of its own.
  void accumulate(double parameters);
  void keep(double bytes) { layer.kept_bytes += bytes; }
  void need_scratch(double bytes);
  // The backward pass starts by doing again all that was written so far, so only `input_bytes` are kept.
  void recompute(double input_bytes);
  void append(const Layer& part);

  Layer layer;

 private:
  Duration moving(double bytes, int kernels) const;

  const TrainingRun& run_;
  const KernelModel& kernels_;
};

LayerStack cost_transformer(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels);
LayerStack cost_blocks(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels);

}  // namespace gradwire
