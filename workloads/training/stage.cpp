#include "workloads/training/stage.h"

#include <algorithm>
#include <numeric>

#include "sim/error.h"
#include "workloads/training/optimizer.h"

namespace gradwire {
namespace {

// Adds `wanted` layers of the body, after its first `skipped`.
void add_body_layers(ModelChunk& chunk, const std::vector<RepeatedLayer>& body, int skipped, int wanted) {
  for (const RepeatedLayer& repeated : body) {
    const int count = std::min(wanted, repeated.count - skipped);
    skipped = std::max(0, skipped - repeated.count);
    if (count <= 0) continue;
    chunk.layers.push_back({repeated.layer, count});
    wanted -= count;
  }
}

// Its first `recomputed` layers come from the body, and the others from the saved body.
ModelChunk make_chunk(const ModelCost& model, const std::vector<int>& layers, const ChunkPlace& place, int recomputed) {
  ModelChunk chunk{place};
  if (place.virtual_stage == 0) chunk.layers = model.input;
  const int first = std::reduce(layers.begin(), layers.begin() + place.virtual_stage);
  add_body_layers(chunk, model.body, first, recomputed);
  add_body_layers(chunk, model.saved_body, first + recomputed, layers[place.virtual_stage] - recomputed);
  if (place.virtual_stage + 1 == std::ssize(layers)) {
    chunk.layers.insert(chunk.layers.end(), model.output.begin(), model.output.end());
  }
  for (const auto& [layer, count] : chunk.layers) chunk.total.add(layer, count);
  return chunk;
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
  Stage stage{
      .index = index, .gpu = &kernels.gpu(), .batch = batch, .copies = schedule.copies(), .p2p_bytes = model.p2p_bytes};
  const std::vector<ChunkPlace> places = schedule.chunks_on(index);
  LayerCost all;
  // The chunks share the recomputed layers out, and the earlier ones, whose activations live longest, round up.
  int64_t left = run.recompute_layers.value_or(0);
  for (size_t i = 0; i < places.size(); ++i) {
    const int64_t count = layers[places[i].virtual_stage];
    const int64_t share = model.saved_body.empty() ? count : std::min(count, ceil_div(left, std::ssize(places) - i));
    left = std::max<int64_t>(0, left - share);
    all.add(stage.chunks.emplace_back(make_chunk(model, layers, places[i], static_cast<int>(share))).total);
  }
  stage.parameters = all.parameters;
  if (stage.holds(0) != stage.holds(schedule.virtual_stages() - 1)) stage.tied_gradients = model.tied_gradients;
  stage.optimizer_step = optimizer_step_time(run, stage, kernels);
  return stage;
}

}  // namespace gradwire
