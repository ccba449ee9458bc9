#pragma once

#include "models/gpu/kernels.h"

namespace gradwire {

enum class Framework { kMegatron, kMegatronDeepspeed, kDeepspeed, kFsdp, kDdp, kOther };
enum class Precision { kFp32, kFp16, kBf16, kFp8, kMxfp8, kNvfp4 };
// Which tensor-parallel collectives run beside GEMMs: none, those beside weight gradients, or all.
enum class TensorOverlap { kNone, kBackward, kFull };

inline constexpr int kCurrentSoftwareYear = 2026;

// The mechanisms in which training stacks differ.
struct Software {
  AttentionKernel attention_kernel = AttentionKernel::kFlash3;
  bool fused_elementwise = true;  // Gates, rotary positions, softmax and dropout take one kernel each.
  bool fused_norm = true;
  bool fused_accumulation = true;  // The GEMM that makes a weight's gradient also adds it to the sum.
  bool fused_loss = true;          // The loss makes no 32-bit copy of the logits.
  bool fused_optimizer = true;
  bool selective_gemms = false;        // Selective recomputation also repeats every other GEMM.
  bool recompute_stops_early = false;  // Full recomputation leaves out a layer's last GEMM, which nothing needs.
  bool dropout = false;
  bool fp32_gradients = false;  // Summed and reduced in 32 bits.
  bool tf32 = true;             // 32-bit GEMMs use tensor cores where the GPU can.
  bool overlap_gradients = true;
  bool overlap_parameters = true;  // Gathers run ahead of the layers that need them.
  bool overlap_pipeline = true;
  bool overlap_experts = false;  // All-to-alls run beside another micro-batch's kernels.
  // As DeepEP: a token goes once to each node that has its experts, in 8 bits if it can.
  bool dispatch_by_node = false;
  TensorOverlap overlap_tensor = TensorOverlap::kFull;
  int units_per_layer = 1;  // Calls in which ZeRO-3 gathers or reduces a layer.
  Bytes bucket;             // Of gradients, for one call.
  Duration launch_time;     // Of the host, for each kernel.
};

// What a framework did by default in that year. No time is scaled here.
Software default_software(Framework framework, int year, Precision precision, const Constants& constants);

}  // namespace gradwire
