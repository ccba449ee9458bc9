#pragma once

#include "workloads/training/layers/cost.h"
#include "workloads/training/layers/operators.h"

namespace gradwire {

struct GemmTimes {
  Duration forward;
  Duration input_gradient;
  Duration weight_gradient;
};

// Adds up a layer's time and memory, operator by operator.
class LayerBuilder {
 public:
  LayerBuilder(const TrainingRun& run, const KernelModel& kernels) : run_(run), kernels_(kernels) {}

  void add(const MemoryBoundOperator& op);
  void add(const FusedAttentionOperator& op);
  GemmTimes add(const GemmOperator& op);
  // Under autocast, makes and saves the 16-bit copy of these weights, and casts their gradients back.
  void cast_weights(double parameters);
  // Adds new gradients of these parameters to their sum, in a kernel of its own.
  void accumulate_gradients(double parameters);
  // For a tensor that outlives the operators which use it.
  void save(Tensor tensor) { cost.saved_bytes += tensor.bytes(); }
  // The backward pass starts by running again all that was added so far, so only `input` is saved.
  void recompute_from(Tensor input);

  // In the precision that the run stores activations in.
  Tensor tensor(int64_t rows, int64_t width) const { return {1.0 * rows * width, run_.element_bytes()}; }
  const TrainingRun& run() const { return run_; }
  const KernelModel& kernels() const { return kernels_; }

  LayerCost cost;

 private:
  void add_traffic(PassCost& pass, MemoryTraffic traffic, int kernel_count) const;

  const TrainingRun& run_;
  const KernelModel& kernels_;
};

}  // namespace gradwire
