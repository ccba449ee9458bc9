#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "models/gpu/kernels.h"
#include "sim/warning.h"

namespace gradwire {

enum class Framework { kMegatron, kMegatronDeepspeed, kDeepspeed, kFsdp, kDdp, kOther, kTorchtitan, kTransformers };
enum class Precision { kFp32, kFp16, kBf16, kFp8, kMxfp8, kNvfp4 };
// 16-bit with a 32-bit copy in the optimizer; 32-bit, cast in each pass; or 16-bit, as are gradients and state.
enum class Weights { kMixed, kAutocast, kPure };
enum class Optimizer { kAdam, kSgd, kMuon };
enum class OptimizerState { kFp32, kBf16, k8Bit };
enum class CudaGraphs { kNone, kPartial, kFull };
// Which tensor-parallel collectives run beside GEMMs: none, those beside weight gradients, or all.
enum class TensorOverlap { kNone, kBackward, kFull };

inline constexpr int kCurrentSoftwareYear = 2026;

// The mechanisms in which training stacks differ.
struct Software {
  AttentionKernel attention_kernel = AttentionKernel::kFlash3;
  bool fused_elementwise = true;  // Gates, rotary positions, softmax and dropout take one kernel each.
  bool fused_norm = true;
  bool fused_gelu = true;         // Otherwise its tanh form is written out, as in GPT-2.
  bool fused_projections = true;  // Queries, keys and values take one GEMM, as do a gate and its up projection.
  bool window_kernel = true;      // Attention skips what a sliding window hides. Otherwise it reads a dense mask.
  bool pad_vocabulary = true;
  bool in_place_loss = true;          // The logits' gradient overwrites them, or their 32-bit copy.
  bool gradient_buffers = true;       // Gradients keep their memory between steps.
  bool saves_gathered_input = false;  // With sequence parallelism. Otherwise the backward pass gathers it again.
  bool expandable_segments = false;   // The allocator maps pages as it needs them, and strands few.
  bool clip_gradients = true;
  bool fp8_weight_cache = false;      // Weights that are not sharded keep their 8-bit or 4-bit copies for a step.
  bool fp8_activation_input = false;  // What an MLP's activation read is saved in 8 bits.
  bool frees_sent_output = false;     // A pipeline stage drops the tensor that it has sent on.
  bool fused_accumulation = true;     // The GEMM that makes a weight's gradient also adds it to the sum.
  bool fused_loss = true;             // The loss makes no 32-bit copy of the logits.
  bool fused_optimizer = true;
  bool selective_gemms = false;        // Selective recomputation also repeats every other GEMM.
  bool recompute_stops_early = false;  // Full recomputation leaves out a layer's last GEMM, which nothing needs.
  bool dropout = false;
  bool fp32_gradients = false;  // Summed and reduced in 32 bits.
  bool tf32 = true;             // 32-bit GEMMs use tensor cores where the GPU can.
  bool overlap_gradients = true;
  bool overlap_parameters = true;  // Gathers run ahead of the layers that need them.
  bool overlap_pipeline = true;
  bool overlap_experts = false;   // All-to-alls run beside another micro-batch's kernels.
  bool dispatch_by_node = false;  // Whether the dispatcher, if none is named, is DeepEP or HybridEP.
  bool fp8_dispatch = false;      // Under FP8, those two send tokens to their experts in 8 bits.
  bool grouped_experts = true;    // One call multiplies for all of a GPU's experts. Otherwise a loop visits each.
  bool compile = false;
  bool fp8_gather = false;    // Weights are gathered in 8 bits.
  bool chunked_loss = false;  // The logits are made a few tokens at a time.
  CudaGraphs cuda_graphs = CudaGraphs::kNone;
  TensorOverlap overlap_tensor = TensorOverlap::kFull;
  int units_per_layer = 1;  // Calls in which ZeRO-3 gathers or reduces a layer.
  Bytes bucket;             // Of gradients, for one call.
  Duration launch_time;     // Of the host, for each kernel.
  Duration call_jitter;     // The standard deviation of when a rank issues a call of ZeRO-3.

  // Unless a bucket is given, it grows with the data-parallel ranks, and so changes with the layout.
  struct UsualBucket {
    Bytes least;
    Bytes per_rank;

    Bytes among(int ranks) const { return std::max(least, per_rank * ranks); }
  };
  std::optional<UsualBucket> usual_bucket;
};

// What lives in the host's memory.
struct Offload {
  bool parameters = false;
  bool gradients = false;
  bool optimizer = false;
  bool activations = false;

  bool updates_on_host() const { return parameters || optimizer; }
  bool any() const { return parameters || gradients || optimizer || activations; }
};

// What selective recomputation repeats, by Megatron's names.
struct RecomputedModules {
  bool core_attn = false;
  bool layernorm = false;
  bool moe_act = false;
  bool mla_up_proj = false;
  bool mlp = false;
  bool moe = false;
};

// A GPU's own, before any sharding.
struct Parameters {
  double dense = 0;
  double expert = 0;
  double adapters = 0;  // LoRA's, which are no part of the model's total.

  double total() const { return dense + expert; }
};

// How a model is trained, whatever the layout.
struct TrainingStack {
  Framework framework = Framework::kMegatron;
  Precision precision = Precision::kBf16;
  Weights weights = Weights::kMixed;
  Optimizer optimizer = Optimizer::kAdam;
  OptimizerState optimizer_state = OptimizerState::kFp32;
  int lora_rank = 0;  // 0 to train all weights.
  bool fused_attention = true;
  std::optional<int> recompute_layers;                 // Of each stage, that full recomputation repeats; or all.
  std::optional<RecomputedModules> recompute_modules;  // Or the framework's own choice.
  Offload offload;
  Software software;

  // Of an activation, or of a weight as it is multiplied.
  double element_bytes() const { return precision == Precision::kFp32 ? 4 : 2; }
  // Of a weight as the model holds it, as it is gathered, and in the optimizer's own copy, if there is one.
  double weight_bytes() const { return weights == Weights::kAutocast ? 4 : element_bytes(); }
  double gathered_bytes() const { return software.fp8_gather && precision >= Precision::kFp8 ? 1 : weight_bytes(); }
  double master_weight_bytes() const { return weights == Weights::kMixed && precision != Precision::kFp32 ? 4 : 0; }
  // Of a summed gradient.
  double gradient_bytes() const { return software.fp32_gradients ? 4 : weight_bytes(); }
  // Those of them that get gradients.
  Parameters trained(const Parameters& parameters) const {
    return lora_rank > 0 ? Parameters{.dense = parameters.adapters} : parameters;
  }
  // What the layers' weights are multiplied in, and what all other GEMMs are.
  MathFormat layer_format(const Gpu& gpu) const;
  MathFormat plain_format(const Gpu& gpu) const;
};

// A key of `training` whose value cannot run, and what would.
struct LayoutRefusal {
  std::string key;
  std::string advice;
};

struct TrainingRun;

// Why the run's framework cannot run it. A search for a layout skips what this refuses.
std::optional<LayoutRefusal> stack_refusal(const TrainingRun& run);

// The run's keys that change nothing in it.
Warnings idle_stack_keys(const TrainingRun& run);

}  // namespace gradwire
