#include "workloads/training/memory.h"

#include <algorithm>

namespace gradwire {
namespace {

// The largest of one property over a stage's layers.
template <class Measure>
double largest(const Stage& stage, Measure measure) {
  double most = 0;
  for (const ModelChunk& chunk : stage.chunks) {
    for (const RepeatedLayer& repeated : chunk.layers) most = std::max(most, measure(repeated.layer));
  }
  return most;
}

// Follows the schedule, which decides how many micro-batches are in flight.
double activation_bytes(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage) {
  if (run.offload.activations) {
    // Those of the layer that runs, and those on their way to or from the host.
    return largest(stage, [](const LayerCost& layer) { return 2 * layer.saved_bytes + layer.scratch_bytes; });
  }
  const Layout& layout = run.layout;
  // A stage also holds the output that it sent.
  const double sent = layout.pp == 1 ? 0 : stage.p2p_bytes.real() * (layout.sequence_parallel ? 1 : layout.tp);
  const int micro_batches = schedule.micro_batches_to_peak(stage.batch.micro_batches);
  double live = 0;
  double peak = 0;
  for (const ScheduledPass& pass : schedule.passes(stage.index, micro_batches)) {
    const LayerCost& chunk = stage.chunks[pass.model_chunk].total;
    if (pass.kind == ScheduledPass::Kind::kForward) live += chunk.saved_bytes + sent;
    peak = std::max(peak, live + chunk.scratch_bytes);
    if (pass.frees_activations()) live -= chunk.saved_bytes + sent;
  }
  return peak;
}

int communicators(const TrainingRun& run) {
  const Layout& layout = run.layout;
  int count = 0;
  for (const int ranks : {layout.tp, layout.pp, layout.cp, layout.ep, run.shards(), run.data_ranks() / run.shards()}) {
    if (ranks > 1) ++count;
  }
  return count;
}

}  // namespace

Memory peak_memory(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage,
                   const Constants& constants) {
  const double all = stage.parameters.total();
  const double own = stage.own_parameters(run);
  const double element = run.element_bytes();
  const double layer = largest(stage, [](const LayerCost& one) { return one.parameters.total(); });

  Memory memory{.capacity = stage.gpu->memory.real()};
  if (!run.offload.parameters) memory.weights = element * (run.shards_parameters() ? own : all);
  if (!run.offload.gradients) memory.gradients = run.gradient_bytes() * (run.shards_gradients() ? own : all);
  if (!run.offload.updates_on_host()) {
    const int master_weights = run.precision == Precision::kFp32 ? 0 : 1;
    memory.optimizer = own * ((master_weights + run.optimizer_moments()) * sizeof(float));
  }
  // Unless the GEMM adds to the 32-bit sum itself, the narrow gradient exists beside it.
  if (run.gradient_bytes() > element && !run.software.fused_accumulation && !run.shards_gradients()) {
    memory.gradients += element * all;
  }
  memory.activations = activation_bytes(run, schedule, stage);

  // The layer in use and the one being gathered; the gradients being made or reduced.
  if (run.shards_parameters()) memory.buffers += 2 * element * layer;
  if (run.shards_gradients() || run.offload.gradients) memory.buffers += run.gradient_bytes() * layer;
  // A bucket being filled and one being reduced.
  if (run.data_ranks() > 1) memory.buffers += std::min(2 * run.software.bucket.real(), run.gradient_bytes() * all);
  memory.buffers += constants.number("software.fragmentation") * memory.total();
  memory.buffers += constants.bytes("software.runtime_memory").real() +
                    communicators(run) * constants.bytes("software.communicator_memory").real();
  return memory;
}

}  // namespace gradwire
