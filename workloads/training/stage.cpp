#include "workloads/training/stage.h"

#include <algorithm>
#include <numeric>

#include "sim/error.h"
#include "workloads/training/layers/operators.h"

namespace gradwire {
namespace {

ModelChunk make_chunk(const ModelCost& model, const std::vector<int>& layers, const ChunkPlace& place) {
  ModelChunk chunk{place};
  if (place.virtual_stage == 0) chunk.layers = model.input;
  int skipped = std::reduce(layers.begin(), layers.begin() + place.virtual_stage);
  int wanted = layers[place.virtual_stage];
  for (const RepeatedLayer& repeated : model.body) {
    const int count = std::min(wanted, repeated.count - skipped);
    skipped = std::max(0, skipped - repeated.count);
    if (count <= 0) continue;
    chunk.layers.push_back({repeated.layer, count});
    wanted -= count;
  }
  if (place.virtual_stage + 1 == std::ssize(layers)) {
    chunk.layers.insert(chunk.layers.end(), model.output.begin(), model.output.end());
  }
  for (const auto& [layer, count] : chunk.layers) chunk.total.add(layer, count);
  return chunk;
}

MemoryTraffic optimizer_traffic_per_parameter(const TrainingRun& run) {
  const Tensor gradient{1, run.gradient_bytes()};
  const Tensor weight{1, run.element_bytes()};
  const Tensor master_weight{1, sizeof(float)};
  const Tensor moments{1.0 * run.optimizer_moments(), sizeof(float)};
  // An optimizer that is not fused goes over its state about three times.
  const int sweeps = run.software.fused_optimizer || run.offload.updates_on_host() ? 1 : 3;
  const MemoryTraffic clip = reads(gradient) + rewrites(gradient);
  const MemoryTraffic update = reads(gradient) + (rewrites(master_weight) + rewrites(moments)) * sweeps;
  const MemoryTraffic cast = reads(master_weight) + writes(weight);
  return clip + update + cast;
}

Duration optimizer_step_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels) {
  const double bytes = stage.own_parameters(run) * optimizer_traffic_per_parameter(run).bytes;
  if (run.offload.updates_on_host()) {
    return seconds(bytes / kernels.constants().rate("software.host_update_rate").count());
  }
  const double cleared_gradients = run.shards_gradients() ? 0 : stage.parameters.total() * run.gradient_bytes();
  return kernels.memory_bound(bytes + cleared_gradients);
}

}  // namespace

Duration Stage::micro_batch_time() const {
  Duration time;
  for (const ModelChunk& chunk : chunks) time += chunk.total.forward.compute + chunk.total.backward.compute;
  return time;
}

bool Stage::holds(int virtual_stage) const {
  return std::ranges::any_of(chunks,
                             [&](const ModelChunk& chunk) { return chunk.place.virtual_stage == virtual_stage; });
}

Stage make_stage(const TrainingRun& run, const PipelineSchedule& schedule, const ModelCost& model,
                 const std::vector<int>& layers, int index, Batch batch, const KernelModel& kernels) {
  precondition(std::ssize(layers) == schedule.virtual_stages(), "every virtual stage has a number of layers");
  Stage stage{.index = index, .gpu = &kernels.gpu(), .batch = batch, .p2p_bytes = model.p2p_bytes};
  for (const ChunkPlace& place : schedule.chunks_on(index)) {
    const LayerCost& total = stage.chunks.emplace_back(make_chunk(model, layers, place)).total;
    stage.parameters.dense += total.parameters.dense;
    stage.parameters.expert += total.parameters.expert;
  }
  if (stage.holds(0) != stage.holds(schedule.virtual_stages() - 1)) stage.tied_gradients = model.tied_gradients;
  stage.optimizer_step = optimizer_step_time(run, stage, kernels);
  return stage;
}

}  // namespace gradwire
