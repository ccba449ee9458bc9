#pragma once

#include <array>
#include <vector>

#include "models/collective.h"
#include "workloads/training/run.h"

namespace gradwire {

inline Bytes whole_bytes(double bytes) { return Bytes(checked_round(bytes)); }

// The kinds of parallelism that communicate inside a layer.
enum class Axis { kTensor, kContext, kExpert };
inline constexpr std::array kAxes{Axis::kTensor, Axis::kContext, Axis::kExpert};

struct Exchange {
  Axis axis = Axis::kTensor;
  Call call;
  int repeats = 1;
  bool overlapped = false;  // It runs beside the pass's cover for its axis. Otherwise the GPU waits for it.
};

// One micro-batch's way through some layers, in one direction, on one GPU.
struct Pass {
  Duration compute;
  Duration weight_gradients;                  // The part of `compute` that no earlier layer waits for.
  std::array<Duration, kAxes.size()> covers;  // Parts of `compute` that run beside an axis's overlapped exchanges.
  int64_t launches = 0;
  std::vector<Exchange> exchanges;

  void run(Duration kernel, int kernel_launches = 1);
  void exchange(const Exchange& added);
  void add(const Pass& other, int times = 1);
  Duration& cover(Axis axis) { return covers[static_cast<size_t>(axis)]; }
  Duration cover(Axis axis) const { return covers[static_cast<size_t>(axis)]; }
};

// A GPU's own, before any sharding.
struct Parameters {
  double dense = 0;
  double expert = 0;

  double total() const { return dense + expert; }
};

// What a layer costs one GPU for one micro-batch.
struct Layer {
  Pass forward;
  Pass backward;
  Parameters parameters;
  double kept_bytes = 0;     // Activations, from the forward pass to the backward one.
  double scratch_bytes = 0;  // More, only while it runs.
};

struct LikeLayers {
  Layer layer;
  int count = 1;
};

// A whole model. Pipeline stages share out the body.
struct LayerStack {
  std::vector<LikeLayers> input;
  std::vector<LikeLayers> body;
  std::vector<LikeLayers> output;
  Bytes boundary;        // What one GPU hands to the next stage.
  Bytes tied_gradients;  // What the first and last stage sum between them.
};

LayerStack cost_layers(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels);

}  // namespace gradwire
