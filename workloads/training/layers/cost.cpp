#include "workloads/training/layers/cost.h"

#include <algorithm>

namespace gradwire {

void PassCost::add_kernels(Duration time, int kernels) {
  compute += time;
  launches += kernels;
}

void PassCost::add_gemm(Duration time) {
  add_kernels(time);
  gemms += time;
}

void PassCost::add_attention(Duration time, int kernels) {
  add_kernels(time, kernels);
  attention += time;
}

void PassCost::add_collective(const LayerCollective& added) {
  const auto same = std::ranges::find_if(collectives, [&](const LayerCollective& known) {
    return known.group == added.group && known.call == added.call && known.overlapped == added.overlapped &&
           known.least_time == added.least_time;
  });
  if (same == collectives.end()) {
    collectives.push_back(added);
  } else {
    same->repeats += added.repeats;
  }
  launches += added.repeats;
}

void PassCost::add(const PassCost& other, int times) {
  // The other's launches already include those of its collectives.
  const int64_t all_launches = launches + other.launches * times;
  compute += other.compute * times;
  gemms += other.gemms * times;
  attention += other.attention * times;
  routed_launching += other.routed_launching * times;
  host_stall += other.host_stall * times;
  weight_gradients += other.weight_gradients * times;
  for (const ProcessGroup group : kLayerGroups) overlap_window(group) += other.overlap_window(group) * times;
  for (LayerCollective added : other.collectives) {
    added.repeats *= times;
    add_collective(added);
  }
  launches = all_launches;
}

// A CUDA graph's kernels take one launch between them.
Duration PassCost::launching_time(const Software& software) const {
  return routed_launching + (software.cuda_graphs == CudaGraphs::kNone ? software.launch_time * launches : Duration());
}

void LayerCost::add(const LayerCost& other, int times) {
  forward.add(other.forward, times);
  backward.add(other.backward, times);
  parameters.dense += other.parameters.dense * times;
  parameters.expert += other.parameters.expert * times;
  parameters.adapters += other.parameters.adapters * times;
  root_parameters += other.root_parameters * times;
  saved_bytes += other.saved_bytes * times;
  scratch_bytes = std::max(scratch_bytes, other.scratch_bytes);
}

}  // namespace gradwire
