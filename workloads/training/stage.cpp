#include "workloads/training/stage.h"

#include <algorithm>
#include <numeric>

namespace gradwire {
namespace {

Chunk make_chunk(const LayerStack& stack, const std::vector<int>& layers, int index) {
  Chunk chunk;
  if (index == 0) chunk.layers = stack.input;
  int skipped = std::reduce(layers.begin(), layers.begin() + index);
  int wanted = layers[index];
  for (const LikeLayers& like : stack.body) {
    const int count = std::min(wanted, like.count - skipped);
    skipped = std::max(0, skipped - like.count);
    if (count <= 0) continue;
    chunk.layers.push_back({like.layer, count});
    wanted -= count;
  }
  if (index + 1 == std::ssize(layers))
    chunk.layers.insert(chunk.layers.end(), stack.output.begin(), stack.output.end());

  Layer& whole = chunk.whole;
  for (const auto& [layer, count] : chunk.layers) {
    whole.forward.add(layer.forward, count);
    whole.backward.add(layer.backward, count);
    whole.parameters.dense += layer.parameters.dense * count;
    whole.parameters.expert += layer.parameters.expert * count;
    whole.kept_bytes += layer.kept_bytes * count;
    whole.scratch_bytes = std::max(whole.scratch_bytes, layer.scratch_bytes);
  }
  return chunk;
}

Duration update_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels) {
  const double states = run.optimizer == Optimizer::kAdam ? 3 : 2;  // With the 32-bit weight.
  // Each state is read and written, once if fused and about three times if not. The gradient is read for its norm,
  // scaled, and read again; the new weight is cast.
  const double state_bytes = 8 * states * (run.software.fused_optimizer || run.offload.updates_on_host() ? 1 : 3);
  const double bytes = stage.own_parameters(run) * (state_bytes + 4 * run.gradient_bytes() + 4 + run.element_bytes());
  if (run.offload.updates_on_host())
    return seconds(bytes / kernels.constants().rate("software.host_update_rate").count());
  const double cleared = run.shards_gradients() ? 0 : stage.parameters.total() * run.gradient_bytes();
  return kernels.memory_bound(bytes + cleared);
}

}  // namespace

Duration Stage::micro_batch_time() const {
  Duration time;
  for (const Chunk& chunk : chunks) time += chunk.whole.forward.compute + chunk.whole.backward.compute;
  return time;
}

Stage make_stage(const TrainingRun& run, const LayerStack& stack, const std::vector<int>& layers, int index,
                 Batch batch, const KernelModel& kernels) {
  Stage stage{.index = index, .gpu = &kernels.gpu(), .batch = batch, .boundary = stack.boundary};
  const int pp = run.layout.pp;
  for (int chunk = index; chunk < std::ssize(layers); chunk += pp) {
    const Layer& whole = stage.chunks.emplace_back(make_chunk(stack, layers, chunk)).whole;
    stage.parameters.dense += whole.parameters.dense;
    stage.parameters.expert += whole.parameters.expert;
  }
  if (pp > 1 && (index == 0 || index == pp - 1)) stage.tied_gradients = stack.tied_gradients;
  stage.update = update_time(run, stage, kernels);
  return stage;
}

}  // namespace gradwire
