#include "workloads/training/layer.h"

#include <algorithm>

#include "workloads/training/layer_writer.h"

namespace gradwire {

void Pass::run(Duration kernel, int kernel_launches) {
  compute += kernel;
  launches += kernel_launches;
}

void Pass::exchange(const Exchange& added) {
  const auto same = std::ranges::find_if(exchanges, [&](const Exchange& known) {
    return known.axis == added.axis && known.call == added.call && known.overlapped == added.overlapped;
  });
  if (same == exchanges.end()) {
    exchanges.push_back(added);
  } else {
    same->repeats += added.repeats;
  }
  launches += added.repeats;
}

void Pass::add(const Pass& other, int times) {
  const int64_t all_launches = launches + other.launches * times;
  compute += other.compute * times;
  weight_gradients += other.weight_gradients * times;
  for (const Axis axis : kAxes) cover(axis) += other.cover(axis) * times;
  for (Exchange added : other.exchanges) {
    added.repeats *= times;
    exchange(added);
  }
  launches = all_launches;
}

LayerStack cost_layers(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels) {
  if (std::holds_alternative<Transformer>(run.model)) return cost_transformer(run, micro_batch, kernels);
  return cost_blocks(run, micro_batch, kernels);
}

}  // namespace gradwire
