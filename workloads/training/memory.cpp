#include "workloads/training/memory.h"

#include <algorithm>
#include <ranges>

#include "workloads/training/optimizer.h"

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

// The most that a backward pass holds beyond what was saved for it. Each layer frees its activations and leaves
// `gradient_bytes` for each parameter, so among like layers the most is at the first or the last.
double backward_excess(const ModelChunk& chunk, const TrainingRun& run, double gradient_bytes) {
  double held = 0;
  double most = 0;
  for (const auto& [layer, count] : chunk.layers | std::views::reverse) {
    const double gradients = run.trained(layer.parameters).total() * gradient_bytes;
    const double change = gradients - layer.saved_bytes;
    most = std::max(most, held + std::max(0.0, change * (count - 1)) + layer.scratch_bytes);
    held += change * count;
    most = std::max(most, held);
  }
  return most;
}

// The most that is saved at once. It follows the schedule, which decides how many micro-batches are in flight.
double saved_activations(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage,
                         bool with_scratch) {
  const Layout& layout = run.layout;
  const bool holds_output = layout.pp > 1 && !run.software.frees_sent_output;
  const double sent = holds_output ? stage.p2p_bytes.real() * (layout.sequence_parallel ? 1 : layout.tp) : 0;
  std::vector<double> scratch;
  scratch.reserve(stage.chunks.size());
  for (const ModelChunk& chunk : stage.chunks) scratch.push_back(with_scratch ? backward_excess(chunk, run, 0) : 0);
  const int micro_batches = schedule.micro_batches_to_peak(stage.batch.micro_batches);
  double live = 0;
  double peak = 0;
  for (const ScheduledPass& pass : schedule.passes(stage.index, micro_batches)) {
    const LayerCost& chunk = stage.chunks[pass.model_chunk].total;
    if (pass.kind == ScheduledPass::Kind::kForward) live += chunk.saved_bytes + sent;
    peak = std::max(peak, live + scratch[pass.model_chunk]);
    if (pass.frees_activations()) live -= chunk.saved_bytes + sent;
  }
  return peak;
}

void add_activations(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage, Memory& memory) {
  const bool is_offloaded = run.offload.activations;
  (is_offloaded ? memory.host : memory.activations) += saved_activations(run, schedule, stage, !is_offloaded);
  if (!is_offloaded) return;
  // Those of the layer that runs, and those on their way to or from the host.
  memory.activations =
      largest(stage, [](const LayerCost& layer) { return 2 * layer.saved_bytes + layer.scratch_bytes; });
}

// Transformer Engine keeps its 8-bit or 4-bit weights for the whole step, by rows and by columns. Blackwell can read
// one copy both ways if it has a single scale.
double whole_weight_bytes(const TrainingRun& run, const Gpu& gpu) {
  if (run.precision < Precision::kFp8 || !run.software.fp8_weight_cache) return run.weight_bytes();
  const int copies = run.precision == Precision::kFp8 && gpu.architecture == "blackwell" ? 1 : 2;
  return copies * bytes_per_element(run.layer_format(gpu)) + (run.software.fp8_gather ? 0 : run.weight_bytes());
}

void add_model_state(const TrainingRun& run, const Stage& stage, Memory& memory) {
  const Parameters trained = run.trained(stage.parameters);
  const double own = stage.own_share(trained, run);
  const double frozen = run.lora_rank > 0 ? stage.own_share(stage.parameters, run) : 0;
  double weights = run.shards_parameters()
                       ? run.weight_bytes() * (own + frozen)
                       : whole_weight_bytes(run, *stage.gpu) * (stage.parameters.total() + stage.parameters.adapters);
  double gradients = run.gradient_bytes() * (run.shards_gradients() ? own : trained.total());
  double optimizer = own * (run.master_weight_bytes() + optimizer_state_bytes(run, stage));
  if (run.shards_parameters() && !run.software.gradient_buffers && run.master_weight_bytes() > 0) {
    // FSDP's shard is the 32-bit copy itself, with a gradient of its type. Only what it gathers is in 16 bits.
    weights = own * run.master_weight_bytes() + frozen * run.weight_bytes();
    gradients = own * run.master_weight_bytes();
    optimizer -= own * run.master_weight_bytes();
  }
  (run.offload.parameters ? memory.host : memory.weights) += weights;
  (run.offload.updates_on_host() ? memory.host : memory.optimizer) += optimizer;
  if (!run.offload.gradients) memory.gradients = gradients;
  // The host gets its own share of the gradients, whether they stay there or only serve the update.
  if (run.offload.gradients || run.offload.updates_on_host())
    memory.host += run.shards_gradients() ? gradients : own * run.gradient_bytes();
  // Unless the GEMM adds to the 32-bit sum itself, the narrow gradient exists beside it.
  if (run.gradient_bytes() > run.weight_bytes() && !run.software.fused_accumulation && !run.shards_gradients() &&
      run.software.gradient_buffers)
    memory.gradients += run.weight_bytes() * trained.total();
}

// The optimizer's scratch takes the place of the activations. So do gradients that are freed after each step, if the
// step has only one micro-batch: the backward pass makes them as it frees the activations.
void reuse_freed_memory(const TrainingRun& run, const Stage& stage, Memory& memory) {
  const double scratch = optimizer_scratch_bytes(run, stage);
  const bool gradients_come_late = !run.software.gradient_buffers && stage.batch.micro_batches == 1 &&
                                   stage.chunks.size() == 1 && !run.offload.activations && memory.gradients > 0;
  if (!gradients_come_late) {
    memory.optimizer += std::max(0.0, scratch - memory.activations);
    return;
  }
  const ModelChunk& chunk = stage.chunks.front();
  const double bytes_each = memory.gradients / run.trained(stage.parameters).total();
  const double in_backward = chunk.total.saved_bytes + backward_excess(chunk, run, bytes_each);
  const double at_end = memory.gradients + std::max(scratch, chunk.layers.front().layer.scratch_bytes);
  const double beyond_activations = std::max(0.0, std::max(in_backward, at_end) - memory.activations);
  memory.gradients = std::min(memory.gradients, beyond_activations);
  memory.buffers += beyond_activations - memory.gradients;
}

double communication_buffers(const TrainingRun& run, const Stage& stage) {
  const double layer =
      largest(stage, [](const LayerCost& one) { return one.parameters.total() - one.root_parameters; });
  double root = 0;
  for (const ModelChunk& chunk : stage.chunks) root += chunk.total.root_parameters;
  const double trained_layer =
      largest(stage, [&](const LayerCost& one) { return run.trained(one.parameters).total(); });
  const double gradients = run.gradient_bytes() * run.trained(stage.parameters).total();
  double bytes = 0;
  // The root, the unit in use and the one being gathered; the gradients being made or reduced. A layer's largest matrix
  // is about a third of it.
  const int units = std::min(run.software.units_per_layer, 3);
  if (run.shards_parameters()) bytes += run.gathered_bytes() * (root + 2 * layer / units);
  if (run.shards_gradients() || run.offload.gradients) bytes += run.gradient_bytes() * trained_layer / units;
  if (run.data_ranks() == 1 || run.shards_parameters()) return bytes;
  // Buckets of a whole gradient buffer are parts of it. PyTorch's DDP copies all gradients into its buckets. Others
  // have one being filled and one being reduced.
  if (run.software.gradient_buffers && !run.shards_gradients()) return bytes;
  const bool copies_all = !run.software.gradient_buffers && run.layout.sharding == Sharding::kNone;
  return bytes + (copies_all ? gradients : std::min(2 * run.software.bucket.real(), gradients));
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
  Memory memory{.capacity = stage.gpu->memory.real()};
  add_model_state(run, stage, memory);
  add_activations(run, schedule, stage, memory);
  reuse_freed_memory(run, stage, memory);
  memory.buffers += communication_buffers(run, stage);
  memory.buffers +=
      memory.total() * constants.number(run.software.expandable_segments ? "software.expandable_fragmentation"
                                                                         : "software.fragmentation");
  memory.buffers += constants.bytes("software.runtime_memory").real() +
                    communicators(run) * constants.bytes("software.communicator_memory").real();
  return memory;
}

}  // namespace gradwire
