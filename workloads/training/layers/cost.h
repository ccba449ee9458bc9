#pragma once

#include <array>
#include <vector>

#include "models/collective.h"
#include "workloads/training/groups.h"

namespace gradwire {

inline Bytes whole_bytes(double bytes) { return Bytes(checked_round(bytes)); }

// The groups that communicate inside a layer. They are the first values of ProcessGroup.
inline constexpr std::array kLayerGroups{ProcessGroup::kTensor, ProcessGroup::kContext, ProcessGroup::kExpert,
                                         ProcessGroup::kExpertTensor, ProcessGroup::kExpertRail};

struct LayerCollective {
  ProcessGroup group = ProcessGroup::kTensor;
  Call call;
  int repeats = 1;
  bool overlapped = false;  // It runs beside kernels. Otherwise the GPU waits for it.
  Duration least_time;      // Of each call, where its own kernels limit it before the links do.
};

// One micro-batch's way through some layers, forward or backward, on one GPU.
struct PassCost {
  Duration compute;
  Duration gemms;  // This and the next are parts of `compute`; the rest is bound by memory.
  Duration attention;
  Duration weight_gradients;  // The part of `compute` that no earlier layer waits for.
  std::array<Duration, kLayerGroups.size()> overlap_windows;
  int64_t launches = 0;
  // The host's time for kernels whose sizes depend on the routing. `launches` leaves them out, as partial CUDA graphs
  // do.
  Duration routed_launching;
  Duration host_stall;  // The GPU idles while the host learns the routing and catches up.
  std::vector<LayerCollective> collectives;

  void add_kernels(Duration time, int kernels = 1);
  void add_gemm(Duration time);
  void add_attention(Duration time, int kernels);
  void add_collective(const LayerCollective& added);
  void add(const PassCost& other, int times = 1);
  // What the host needs to launch it all.
  Duration launching_time(const Software& software) const;
  // The part of `compute` that runs beside the group's overlapped collectives.
  Duration& overlap_window(ProcessGroup group) { return overlap_windows.at(static_cast<size_t>(group)); }
  Duration overlap_window(ProcessGroup group) const { return overlap_windows.at(static_cast<size_t>(group)); }
};

// What a layer costs one GPU for one micro-batch.
struct LayerCost {
  PassCost forward;
  PassCost backward;
  Parameters parameters;
  // Those outside the repeated layers. They are FSDP's root unit, which stays gathered for the backward pass.
  double root_parameters = 0;
  double saved_bytes = 0;    // Activations, from the forward pass to the backward one.
  double scratch_bytes = 0;  // More, only while it runs.

  // Makes this the cost of itself followed by `other`, so many times.
  void add(const LayerCost& other, int times = 1);
};

// Layers that follow each other and cost the same.
struct RepeatedLayer {
  LayerCost layer;
  int count = 1;
};

// A whole model. Pipeline stages share out the body.
struct ModelCost {
  std::vector<RepeatedLayer> input;
  std::vector<RepeatedLayer> body;
  // The same layers without recomputation, if only `recompute_layers` of each stage have it. Otherwise empty.
  std::vector<RepeatedLayer> saved_body;
  std::vector<RepeatedLayer> output;
  Bytes p2p_bytes;       // What one GPU hands to the next stage.
  Bytes tied_gradients;  // What the stages with the embedding and the output layer sum between them.
};

ModelCost cost_of(const Transformer& model, const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels);
ModelCost cost_of(const BlockList& model, const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels);

}  // namespace gradwire
