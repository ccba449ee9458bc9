#include "workloads/training/memory.h"

#include <algorithm>

#include "workloads/training/schedule.h"

namespace gradwire {
namespace {

// The largest of one property over a stage's layers.
template <class Measure>
double largest(const Stage& stage, Measure measure) {
  double most = 0;
  for (const Chunk& chunk : stage.chunks) {
    for (const LikeLayers& like : chunk.layers) most = std::max(most, measure(like.layer));
  }
  return most;
}

// Follows the schedule, which decides how many micro-batches are in flight.
double activation_bytes(const TrainingRun& run, const Stage& stage) {
  if (run.offload.activations) {
    return largest(stage, [](const Layer& layer) { return 2 * layer.kept_bytes + layer.scratch_bytes; });
  }
  const Layout& layout = run.layout;
  const Turn::Kind frees = layout.schedule == Schedule::kZeroBubble ? Turn::Kind::kWeights : Turn::Kind::kBackward;
  // A stage also holds the output that it sent.
  const double sent = layout.pp == 1 ? 0 : stage.boundary.real() * (layout.sequence_parallel ? 1 : layout.tp);
  // The pattern repeats once the pipeline is full.
  int micro_batches = stage.batch.micro_batches;
  if (micro_batches >= 4 * layout.pp) micro_batches = 3 * longest_round(layout, micro_batches);
  double live = 0;
  double peak = 0;
  for (const Turn& turn : turns_of(layout, stage.index, micro_batches)) {
    const Layer& chunk = stage.chunks[turn.chunk].whole;
    if (turn.kind == Turn::Kind::kForward) live += chunk.kept_bytes + sent;
    peak = std::max(peak, live + chunk.scratch_bytes);
    if (turn.kind == frees) live -= chunk.kept_bytes + sent;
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

Memory peak_memory(const TrainingRun& run, const Stage& stage, const Constants& constants) {
  const double all = stage.parameters.total();
  const double own = stage.own_parameters(run);
  const double element = run.element_bytes();
  const double layer = largest(stage, [](const Layer& one) { return one.parameters.total(); });

  Memory memory{.capacity = stage.gpu->memory.real()};
  if (!run.offload.parameters) memory.weights = element * (run.shards_parameters() ? own : all);
  if (!run.offload.gradients) memory.gradients = run.gradient_bytes() * (run.shards_gradients() ? own : all);
  if (!run.offload.updates_on_host()) {
    const double master_copy = run.precision == Precision::kFp32 ? 0 : 4;
    memory.optimizer = own * (master_copy + (run.optimizer == Optimizer::kAdam ? 8 : 4));
  }
  // Unless the product adds to the 32-bit sum itself, the narrow gradient exists beside it.
  if (run.gradient_bytes() > element && !run.software.fused_accumulation && !run.shards_gradients()) {
    memory.gradients += element * all;
  }
  memory.activations = activation_bytes(run, stage);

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
