#pragma once

#include <vector>

#include "models/gpu/kernels.h"

// What operators compute, read, write and save for the backward pass. Nothing here knows a GPU or a layout:
// LayerBuilder turns a description into time and memory.
namespace gradwire {

struct Tensor {
  double elements = 0;
  double element_bytes = 2;

  double bytes() const { return elements * element_bytes; }
  Tensor half() const { return {elements / 2, element_bytes}; }
  // Copies of a 16-bit tensor in 32 and in 8 bits. They double and halve a 32-bit tensor too, which overstates both.
  Tensor widened() const { return {elements, element_bytes * 2}; }
  Tensor narrowed() const { return {elements, element_bytes / 2}; }
};

using Tensors = std::vector<Tensor>;

// Bytes to and from the GPU's memory.
struct MemoryTraffic {
  double bytes = 0;

  MemoryTraffic operator+(MemoryTraffic other) const { return {bytes + other.bytes}; }
  MemoryTraffic operator*(double times) const { return {bytes * times}; }
};

template <class... Each>
MemoryTraffic reads(const Each&... tensors) {
  return {(... + tensors.bytes())};
}

template <class... Each>
MemoryTraffic writes(const Each&... tensors) {
  return reads(tensors...);
}

// Reads a tensor and writes one of the same size.
inline MemoryTraffic rewrites(Tensor tensor) { return reads(tensor) + writes(tensor); }

// An operator whose FLOPs take no time beside its bytes.
struct MemoryBoundOperator {
  MemoryTraffic forward;
  MemoryTraffic backward;
  int kernels = 1;  // In each direction that has traffic. They share it evenly.
  Tensors saves;
  Tensors scratch;  // Alive only while it runs.
};

// A GEMM and the two that make its operands' gradients; their shapes give the FLOPs and the bytes. It needs its input
// again, but as several GEMMs may share one, whatever wrote that tensor saves it.
struct GemmOperator {
  Gemm forward;  // Rows by outputs by inputs.
  double slowdown = 1;

  Gemm input_gradient() const { return {forward.m, forward.k, forward.n, forward.batch, forward.format}; }
  Gemm weight_gradient() const { return {forward.n, forward.k, forward.m, forward.batch, forward.format, true}; }
};

// FlashAttention and its like, which never write their scores.
struct FusedAttentionOperator {
  AttentionShape shape;
  AttentionKernel kernel = AttentionKernel::kFlash3;
  int calls = 1;
  Tensors saves;
};

// "Eager" operators are written out in PyTorch, with a kernel for each step.
namespace operators {

MemoryBoundOperator embedding_lookup(Tensor output);
MemoryBoundOperator embedding_table_gradient(Tensor gradient);
MemoryBoundOperator fused_cross_entropy(Tensor logits);
MemoryBoundOperator eager_cross_entropy(Tensor logits);

MemoryBoundOperator fused_norm(Tensor input);
MemoryBoundOperator eager_rms_norm(Tensor input);
MemoryBoundOperator batch_norm(Tensor input);
MemoryBoundOperator residual_add(Tensor input);
MemoryBoundOperator dropout(Tensor input);
MemoryBoundOperator dropout_fused_with_add(Tensor input);

MemoryBoundOperator bias_gradient(Tensor output);
// The casts around a GEMM in FP8 or FP4.
MemoryBoundOperator quantize(Tensor input, Tensor output);

MemoryBoundOperator activation(Tensor input);
MemoryBoundOperator fused_swiglu(Tensor gate_and_up);
MemoryBoundOperator eager_swiglu(Tensor gate_and_up);

MemoryBoundOperator fused_rotary(Tensor queries, Tensor keys);
MemoryBoundOperator eager_rotary(Tensor queries, Tensor keys);
MemoryBoundOperator split_qkv(Tensor queries, Tensor keys, Tensor values, bool is_view);
MemoryBoundOperator fused_softmax(Tensor scores, bool causal);
MemoryBoundOperator eager_softmax(Tensor scores);
MemoryBoundOperator merge_heads(Tensor output);
// What runs before and after the main kernel of fused attention's backward pass.
MemoryBoundOperator attention_backward_extras(Tensor output);
MemoryBoundOperator merge_ring_steps(Tensor output, Tensor keys, Tensor values, int steps);

MemoryBoundOperator route(Tensor scores);
// Sorts the tokens' copies for the experts so many times, and as often back afterwards.
MemoryBoundOperator permute_and_unpermute(Tensor routed, int sorts);

}  // namespace operators
}  // namespace gradwire
