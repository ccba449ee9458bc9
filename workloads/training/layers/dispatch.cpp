#include "workloads/training/layers/dispatch.h"

#include <algorithm>
#include <cmath>

#include "workloads/training/expert_overlap.h"
#include "workloads/training/stragglers.h"

namespace gradwire {
namespace {

// So many copies of each of the busiest rank's tokens.
Tensor token_copies(const TransformerBuilder& block, const TokenRouting& routing, double copies) {
  Tensor tensor = block.tensor(routing.tokens, block.model().hidden);
  tensor.elements *= copies * routing.busiest_load(block, block.layout().ep);
  return tensor;
}

// Of `places` that hold equal shares of the E experts, how many a token has an expert in. Its k choices are distinct,
// so they all miss the e experts of one place with probability (E - e)/E x (E - e - 1)/(E - 1) x ..., in k factors.
double places_reached(int64_t experts, int64_t top_k, double places) {
  double misses = 1;
  for (int64_t chosen = 0; chosen < top_k; ++chosen)
    misses *= std::max(0.0, 1 - experts / places / static_cast<double>(experts - chosen));
  return places * (1 - misses);
}

void add_sorts(TransformerBuilder& block, MemoryTraffic forward, MemoryTraffic backward, int kernel_count) {
  const KernelModel& kernels = block.kernels();
  const double efficiency = kernels.constants().number("experts.permute_efficiency");
  for (const auto& [pass, traffic] : {std::pair{&block.cost.forward, forward}, {&block.cost.backward, backward}})
    pass->add_kernels(kernels.memory_bound(traffic.bytes / kernel_count / efficiency) * kernel_count, kernel_count);
}

// One kernel copies each token of `held` to its experts' rows, and another sums those rows afterwards.
void add_fused_permutes(TransformerBuilder& block, Tensor held, Tensor routed) {
  const MemoryTraffic both_ways = (reads(held) + writes(routed)) * 2;
  add_sorts(block, both_ways, both_ways, /*kernel_count=*/2);
}

// The same in PyTorch's own operators, which also keep the experts' outputs for the router's gradient.
void add_eager_permutes(TransformerBuilder& block, Tensor held, Tensor routed, int64_t fc1_outputs) {
  const MemoryTraffic gather = reads(held) + writes(routed);
  const MemoryTraffic sum = reads(routed) + writes(held);
  const MemoryTraffic scatter = writes(routed) + rewrites(routed);
  const MemoryTraffic scale = rewrites(routed);
  const MemoryTraffic scale_gradients = scale + reads(routed, routed) + writes(routed) + reads(routed);
  // Hugging Face masks unused rows of each GEMM's input and output, each time in a new copy. torchtitan instead scales
  // in 32 bits.
  const bool masks = block.run().framework == Framework::kTransformers;
  const Tensor middle{routed.elements / block.model().hidden * fc1_outputs, routed.element_bytes};
  const Tensor wide = routed.widened();
  const MemoryTraffic more = masks ? (rewrites(routed) * 2 + rewrites(middle)) * 2
                                   : reads(routed) + writes(wide) + reads(wide) + writes(routed) + rewrites(routed);
  constexpr int kKernels = 20;
  add_sorts(block, gather + more + scale + rewrites(routed) + sum,
            writes(routed) + scatter + scale_gradients + more + sum + reads(routed), kKernels);
  block.save(masks ? routed : wide);
}

void add_to_both_passes(TransformerBuilder& block, const LayerCollective& collective) {
  block.cost.forward.add_collective(collective);
  block.cost.backward.add_collective(collective);
}

// NCCL sends a copy for each expert that a token chose.
void add_all_to_alls(TransformerBuilder& block, Tensor routed) {
  add_to_both_passes(
      block, {.group = ProcessGroup::kExpert, .call = {Op::kAllToAll, whole_bytes(routed.bytes())}, .repeats = 2});
}

// DeepEP and HybridEP send a token once to each NVLink domain that has its experts, along its own rail, and there once
// to each GPU. The two legs run side by side. `scale` is for values that travel in fewer bits.
void add_deduplicated_transfer(TransformerBuilder& block, const TokenRouting& routing, double scale) {
  const TrainingRun& run = block.run();
  const Constants& constants = block.kernels().constants();
  const Gpu& gpu = block.kernels().gpu();
  const auto bytes_to = [&](int places) {
    // A place gets each token once at the most.
    const double copies =
        places_reached(block.model().experts, routing.top_k, places) * routing.busiest_load(block, places);
    return scale * block.tensor(routing.tokens, block.model().hidden).bytes() * std::min<double>(copies, places);
  };
  const int domains = shape_of(ProcessGroup::kExpertRail, run).size;
  const double gpu_bytes = bytes_to(run.layout.ep);
  const double remote_share = 1 - 1.0 * domains / run.layout.ep;
  const double nvlink_rate =
      gpu.nvlinks * gpu.nvlink_rate.count() * constants.number("experts.dispatch_nvlink_efficiency");
  const Rate sm_rate =
      constants.rate(run.dispatcher == Dispatcher::kDeepEp ? "experts.deepep.sm_rate" : "experts.hybridep.sm_rate");
  const double on_nvlink = nvlink_rate > 0 ? gpu_bytes * remote_share / nvlink_rate : 0;
  const double in_kernel = gpu_bytes / (dispatcher_sms(run, constants) * sm_rate.count());
  add_to_both_passes(
      block, {.group = domains > 1 ? ProcessGroup::kExpertRail : ProcessGroup::kExpert,
              .call = {Op::kAllToAll, whole_bytes(domains > 1 ? bytes_to(domains) : gpu_bytes)},
              .least_time = constants.duration("experts.dispatch_latency") + seconds(std::max(on_nvlink, in_kernel))});
}

// An expert that is cut up needs the tokens of all ranks that hold a part of it, and their results are summed.
void add_expert_tensor_collectives(TransformerBuilder& block, Tensor gathered) {
  for (const Op op : {Op::kAllGather, Op::kReduceScatter})
    add_to_both_passes(block, {.group = ProcessGroup::kExpertTensor, .call = {op, whole_bytes(gathered.bytes())}});
}

}  // namespace

// A place's load is the mean of its experts' independent loads, so its relative deviation is theirs over the root of
// their number. At the most it gets every token, once for each of its experts that a token can choose.
double TokenRouting::busiest_load(const TransformerBuilder& block, int places) const {
  const double experts = 1.0 * block.model().experts / places;
  const double most = places * std::min<double>(experts, top_k) / top_k;
  return std::min(most, 1 + block.run().expert_load_spread / std::sqrt(experts) * expected_largest_draw(places));
}

void add_dispatch_and_combine(TransformerBuilder& block, const TokenRouting& routing) {
  const TrainingRun& run = block.run();
  const int ep = run.layout.ep;
  const int etp = run.layout.expert_tp();
  const int64_t experts = block.model().experts;
  const bool deduplicates = ep > 1 && run.dispatcher != Dispatcher::kAllToAll;
  const Tensor routed = token_copies(block, routing, routing.top_k);
  const Tensor gathered = token_copies(block, routing, 1.0 * routing.top_k * etp);

  // Those two sort what has arrived. NCCL needs the tokens sorted before they leave.
  const Tensor held = token_copies(block, routing, deduplicates ? places_reached(experts, routing.top_k, ep) : 1);
  if (run.fused_permute) {
    add_fused_permutes(block, held, routed);
  } else {
    add_eager_permutes(block, held, routed, routing.fc1_outputs);
  }
  // What comes in blocks from several ranks is sorted again by expert, and back.
  if (experts > ep && (etp > 1 || (ep > 1 && !deduplicates)))
    add_sorts(block, rewrites(gathered) * 2, rewrites(gathered) * 2, /*kernel_count=*/2);

  if (etp > 1) add_expert_tensor_collectives(block, gathered);
  if (deduplicates) {
    // Eight bits, and a 32-bit scale for every 128 values. Sums come back in 16 bits.
    constexpr double kQuantizedShare = (1 + 4.0 / 128) / 2;
    add_deduplicated_transfer(block, routing, block.is_quantized() && run.software.fp8_dispatch ? kQuantizedShare : 1);
    add_deduplicated_transfer(block, routing, 1);
  } else if (ep > 1) {
    add_all_to_alls(block, routed);
  }
}

}  // namespace gradwire
