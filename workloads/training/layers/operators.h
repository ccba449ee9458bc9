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
  // Copies in 32 and in 8 bits.
  Tensor widened() const { return {elements, sizeof(float)}; }
  Tensor narrowed() const { return {elements, 1}; }
};

using Tensors = std::vector<Tensor>;

// Bytes to and from the GPU's memory.
struct MemoryTraffic {
  double bytes = 0;
  // Apart from those, the bytes and the elements of kernels that work out an address for each element.
  double indexed_bytes = 0;
  double indexed_elements = 0;

  MemoryTraffic operator+(MemoryTraffic other) const {
    return {bytes + other.bytes, indexed_bytes + other.indexed_bytes, indexed_elements + other.indexed_elements};
  }
  MemoryTraffic operator*(double times) const {
    return {bytes * times, indexed_bytes * times, indexed_elements * times};
  }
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

// An eager kernel that writes `output`, and cannot load vectors because it casts, broadcasts or strides.
template <class... Each>
MemoryTraffic indexed(Tensor output, const Each&... inputs) {
  return {.indexed_bytes = reads(output, inputs...).bytes, .indexed_elements = output.elements};
}

// Nothing, if the two have one type.
inline MemoryTraffic casts(Tensor from, Tensor to) {
  return from.element_bytes == to.element_bytes ? MemoryTraffic() : indexed(to, from);
}

// An operator whose FLOPs take no time beside its bytes.
struct MemoryBoundOperator {
  MemoryTraffic forward;
  MemoryTraffic backward;
  int kernels = 1;  // In each direction that has traffic, on average. They share it evenly.
  Tensors saves;
  Tensors scratch;  // Alive only while it runs.
};

// A GEMM and the two that make its operands' gradients; their shapes give the FLOPs and the bytes. It needs its input
// again, but as several GEMMs may share one, whatever wrote that tensor saves it.
struct GemmOperator {
  Gemm forward;  // Rows by outputs by inputs.
  double slowdown = 1;
  bool is_grouped = false;    // Its batch is of experts, which take a library call each.
  bool is_frozen = false;     // Its weight needs no gradient.
  bool adds_to_fp32 = false;  // It adds the weight's gradient to a 32-bit sum.

  Gemm input_gradient() const { return {forward.m, forward.k, forward.n, forward.batch, forward.format}; }
  Gemm weight_gradient() const {
    return {forward.n, forward.k, forward.m, forward.batch, forward.format, true, adds_to_fp32};
  }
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
MemoryBoundOperator fused_cross_entropy(Tensor logits, bool in_place);
MemoryBoundOperator cross_entropy_with_gradient(Tensor logits);
MemoryBoundOperator in_place_cross_entropy(Tensor logits);
MemoryBoundOperator eager_cross_entropy(Tensor logits);

MemoryBoundOperator fused_norm(Tensor input);
MemoryBoundOperator eager_rms_norm(Tensor input);
MemoryBoundOperator batch_norm(Tensor input);
MemoryBoundOperator residual_add(Tensor input);
MemoryBoundOperator dropout(Tensor input);
MemoryBoundOperator dropout_fused_with_add(Tensor input);

// To the type of `output`, and its gradient back.
MemoryBoundOperator cast(Tensor input, Tensor output);
// Autograd sums the gradients that so many readers of a tensor send back.
MemoryBoundOperator fan_out(Tensor input, int readers);

MemoryBoundOperator bias_gradient(Tensor output);
// The casts around a GEMM in FP8 or FP4.
MemoryBoundOperator quantize(Tensor input, Tensor output);

MemoryBoundOperator activation(Tensor input);
// Autocast takes its power in `wide_bytes`, and all that follows.
MemoryBoundOperator eager_tanh_gelu(Tensor input, double wide_bytes);
MemoryBoundOperator fused_swiglu(Tensor gate_and_up);
MemoryBoundOperator eager_swiglu(Tensor gate_and_up);

MemoryBoundOperator fused_rotary(Tensor queries, Tensor keys);
// The products take the type of the cosines, of `table_bytes` each.
MemoryBoundOperator eager_rotary(Tensor queries, Tensor keys, double table_bytes = 2);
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
