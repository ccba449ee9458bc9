#include "workloads/training/layers/operators.h"

#include <algorithm>

// A name that starts with d_ is a gradient, which has the size of its tensor. Tensors of one number for each row, such
// as a norm's mean, are left out, though their kernels are counted. The eager ones follow Hugging Face's modules
// and PyTorch's derivatives kernel by kernel; validate/measurements/h200-layers has their profiles.
namespace gradwire::operators {

MemoryBoundOperator embedding_lookup(Tensor output) {
  const Tensor table_rows = output;
  const Tensor d_output = output;
  const Tensor d_table_rows = output;
  return {.forward = reads(table_rows) + writes(output)  // Look up.
                     + writes(output),                   // Clear the tokens that other ranks hold.
          .backward = reads(d_output) + rewrites(d_table_rows),
          .kernels = 3};
}

// The gradient is dense, so all of it is written however few rows were used.
MemoryBoundOperator embedding_table_gradient(Tensor gradient) { return {.backward = writes(gradient)}; }

MemoryBoundOperator fused_cross_entropy(Tensor logits, bool in_place) {
  const Tensor softmax = logits;
  const Tensor d_logits = logits;
  return {.forward = reads(logits)  // For each token's maximum.
                     + reads(logits) + writes(softmax),
          .backward = reads(softmax) + writes(d_logits),
          .kernels = 2,
          .saves = {softmax},
          .scratch = in_place ? Tensors() : Tensors{d_logits}};
}

// Where the backward pass follows at once, the kernel that takes the softmax writes the gradient in its place.
MemoryBoundOperator cross_entropy_with_gradient(Tensor logits) {
  const Tensor d_logits = logits;
  return {.forward = reads(logits)  // For each token's maximum and sum.
                     + reads(logits) + writes(d_logits),
          .saves = {d_logits}};
}

// Megatron's, which turns one 32-bit copy into the softmax and then into the gradient.
MemoryBoundOperator in_place_cross_entropy(Tensor logits) {
  const Tensor copy = logits.widened();
  const Tensor d_logits = logits;
  return {.forward = casts(logits, copy) + reads(copy)  // Find the maximum.
                     + indexed(copy, copy)              // Subtract it.
                     + rewrites(copy) + reads(copy)     // Exponentiate, and sum.
                     + indexed(copy, copy),             // Divide.
          .backward = indexed(copy, copy)               // Scale.
                      + casts(copy, d_logits),
          .kernels = 8,
          .saves = {copy},
          .scratch = {d_logits}};
}

// PyTorch's, on a 32-bit copy. A row of logits is too long for an SM to hold, so it is read for each step.
MemoryBoundOperator eager_cross_entropy(Tensor logits) {
  const Tensor copy = logits.widened();
  const Tensor log_softmax = copy;
  const Tensor d_log_softmax = copy;
  const Tensor d_copy = copy;
  const Tensor d_logits = logits;
  return {.forward = casts(logits, copy) + reads(copy, copy, copy) + writes(log_softmax),  // Maximum, sum and result.
          .backward = writes(d_log_softmax)                                                // Zeros but for the targets.
                      + reads(d_log_softmax, d_log_softmax, log_softmax) + writes(d_copy)  // Their sum, and the result.
                      + casts(d_copy, d_logits),
          .kernels = 4,
          .saves = {log_softmax},
          .scratch = {d_log_softmax, d_copy}};
}

MemoryBoundOperator fused_norm(Tensor input) {
  const Tensor output = input;
  const Tensor d_output = input;
  const Tensor d_input = input;
  return {.forward = reads(input) + writes(output),
          .backward = reads(input, d_output) + writes(d_input)  //
                      + reads(input, d_output),                 // For the weight's gradient.
          .saves = {input}};
}

MemoryBoundOperator eager_rms_norm(Tensor input) {
  const Tensor copy = input.widened();
  const Tensor normed = input;
  const Tensor d_narrow = input;
  const Tensor d_wide = copy;
  const MemoryTraffic wide_product = reads(d_wide, copy) + writes(d_wide);
  return {.forward = casts(input, copy)                                       //
                     + rewrites(copy) + reads(copy)                           // Square, and take the mean.
                     + indexed(copy, copy) + casts(copy, normed)              // Scale.
                     + indexed(normed, normed),                               // Multiply by the weight.
          .backward = indexed(d_narrow, d_narrow)                             // Through the weight.
                      + reads(normed) + rewrites(d_narrow) + reads(d_narrow)  // Its own gradient.
                      + casts(d_narrow, d_wide) + indexed(d_wide, d_wide)     // Through the scale.
                      + wide_product + reads(d_wide)                          // Its own gradient.
                      + indexed(d_wide)                                       // Spread that over the mean's terms.
                      + rewrites(copy) + rewrites(copy) + wide_product        // Through the square: x^1, 2x, 2x dy.
                      + reads(d_wide, d_wide) + writes(d_wide)                // Add the two paths.
                      + casts(d_wide, d_narrow),
          .kernels = 12,
          .saves = {copy, normed}};
}

// Each direction reads its operands once for the batch's statistics, and again to apply them.
MemoryBoundOperator batch_norm(Tensor input) {
  const Tensor output = input;
  const Tensor d_output = input;
  const Tensor d_input = input;
  return {.forward = reads(input) + reads(input) + writes(output),
          .backward = reads(input, d_output) + reads(input, d_output) + writes(d_input),
          .saves = {input}};
}

// The backward pass adds too, where the branch left the residual stream.
MemoryBoundOperator residual_add(Tensor input) {
  const Tensor branch = input;
  const Tensor sum = input;
  const MemoryTraffic addition = reads(input, branch) + writes(sum);
  return {.forward = addition, .backward = addition};
}

MemoryBoundOperator dropout(Tensor input) {
  const Tensor d_input = input;
  const Tensor mask = input.narrowed();
  return {.forward = rewrites(input) + writes(mask), .backward = rewrites(d_input) + reads(mask), .saves = {mask}};
}

MemoryBoundOperator dropout_fused_with_add(Tensor input) {
  const Tensor mask = input.narrowed();
  MemoryBoundOperator fused = dropout(input);
  fused.forward = writes(mask);
  return fused;
}

MemoryBoundOperator cast(Tensor input, Tensor output) {
  return {.forward = casts(input, output), .backward = casts(output, input)};
}

MemoryBoundOperator fan_out(Tensor input, int readers) {
  const Tensor d_input = input;
  return {.backward = (reads(d_input) + rewrites(d_input)) * (readers - 1), .kernels = std::max(1, readers - 1)};
}

MemoryBoundOperator bias_gradient(Tensor output) {
  const Tensor d_output = output;
  return {.backward = reads(d_output)};
}

// The backward GEMMs need each operand transposed as well.
MemoryBoundOperator quantize(Tensor input, Tensor output) {
  const auto cast = [](Tensor tensor) {
    const Tensor rowwise = tensor.narrowed();
    const Tensor columnwise = tensor.narrowed();
    return reads(tensor) + writes(rowwise, columnwise);
  };
  const Tensor d_output = output;
  return {.forward = cast(input), .backward = cast(d_output)};
}

// ReLU or GELU.
MemoryBoundOperator activation(Tensor input) {
  const Tensor output = input;
  const Tensor d_output = input;
  const Tensor d_input = input;
  return {
      .forward = reads(input) + writes(output), .backward = reads(input, d_output) + writes(d_input), .saves = {input}};
}

// GPT-2's, 0.5 x (1 + tanh(c (x + 0.044715 x^3))).
MemoryBoundOperator eager_tanh_gelu(Tensor input, double wide_bytes) {
  const Tensor wide{input.elements, wide_bytes};
  const MemoryTraffic unary = rewrites(wide);
  const MemoryTraffic binary = reads(wide) + rewrites(wide);
  const MemoryTraffic mixed = wide_bytes == input.element_bytes ? binary : indexed(wide, wide, input);
  const MemoryTraffic half = rewrites(input);
  const MemoryTraffic gradient_sum = reads(input) + rewrites(input);
  return {.forward = half + unary * 5  // The cube, two constant factors, tanh and 1 +.
                     + mixed * 2       // x +, and the last product.
                     + casts(input, wide) * 2,
          .backward = mixed + binary  // Through the last product.
                      + binary * 2    // Through tanh and the cube.
                      + unary * 4     // The two factors, and the cube's x^2 and 3 x^2.
                      + half + gradient_sum * 2 + casts(wide, input) * 4,
          .kernels = 12,
          .saves = {wide, wide, wide, input}};  // x, the tanh, 1 + tanh and 0.5 x.
}

MemoryBoundOperator fused_swiglu(Tensor gate_and_up) {
  const Tensor output = gate_and_up.half();
  const Tensor d_output = output;
  const Tensor d_gate_and_up = gate_and_up;
  return {.forward = reads(gate_and_up) + writes(output),
          .backward = reads(gate_and_up, d_output) + writes(d_gate_and_up),
          .saves = {gate_and_up}};
}

MemoryBoundOperator eager_swiglu(Tensor gate_and_up) {
  const Tensor gate = gate_and_up.half();
  const Tensor up = gate;
  const Tensor silu = gate;
  const Tensor output = gate;
  const Tensor d_output = gate;
  const Tensor d_silu = gate;
  const Tensor d_gate = gate;
  const Tensor d_up = gate;
  return {.forward = reads(gate) + writes(silu) + reads(silu, up) + writes(output),
          .backward = reads(d_output, silu) + writes(d_up)    //
                      + reads(d_output, up) + writes(d_silu)  //
                      + reads(d_silu, gate) + writes(d_gate),
          .kernels = 2,
          .saves = {silu, gate_and_up}};
}

// The backward pass rotates the gradients the other way.
MemoryBoundOperator fused_rotary(Tensor queries, Tensor keys) {
  const MemoryTraffic rotation = rewrites(queries) + rewrites(keys);
  return {.forward = rotation, .backward = rotation, .kernels = 2};
}

// x cos + cat(-x2, x1) sin, on transposed views.
MemoryBoundOperator eager_rotary(Tensor queries, Tensor keys, double table_bytes) {
  const Tensor x{queries.elements + keys.elements, queries.element_bytes};
  const Tensor product{x.elements, std::max(table_bytes, x.element_bytes)};
  const MemoryTraffic negation = indexed(x.half(), x.half());
  const MemoryTraffic slices = (writes(x) + indexed(x.half(), x.half())) * 2;  // Each half's gradient, among zeros.
  return {.forward = indexed(product, x) * 2 + negation + indexed(x, x) + indexed(product, product, product) +
                     casts(product, x),
          .backward = indexed(product, product) * 2 + negation + slices + indexed(x, x, x) * 2 + casts(product, x) * 3,
          .kernels = 14};
}

// The three gradients are copied into one tensor even where the forward pass only takes views.
MemoryBoundOperator split_qkv(Tensor queries, Tensor keys, Tensor values, bool is_view) {
  const MemoryTraffic copy = rewrites(queries) + rewrites(keys) + rewrites(values);
  return {.forward = is_view ? MemoryTraffic() : copy, .backward = copy};
}

// A causal kernel does not read above the diagonal. The scores' gradient overwrites that of the probabilities.
MemoryBoundOperator fused_softmax(Tensor scores, bool causal) {
  const Tensor probabilities = scores;
  const Tensor d_probabilities = scores;
  const Tensor d_scores = scores;
  const auto unmasked = [&](Tensor tensor) { return causal ? tensor.half() : tensor; };
  return {.forward = reads(unmasked(scores)) + writes(probabilities),
          .backward = reads(unmasked(probabilities), unmasked(d_probabilities)) + writes(d_scores),
          .saves = {probabilities},
          .scratch = {d_probabilities}};
}

MemoryBoundOperator eager_softmax(Tensor scores) {
  const MemoryTraffic scale = rewrites(scores);
  const MemoryTraffic mask = rewrites(scores);
  MemoryBoundOperator softmax = fused_softmax(scores, /*causal=*/false);
  softmax.forward = scale + mask + softmax.forward;
  softmax.backward = softmax.backward + mask + scale;
  softmax.kernels = 3;
  softmax.scratch.push_back(scores);  // Each kernel makes a new tensor.
  return softmax;
}

// A token's heads go back beside each other.
MemoryBoundOperator merge_heads(Tensor output) {
  const Tensor d_output = output;
  return {.forward = rewrites(output), .backward = rewrites(d_output)};
}

MemoryBoundOperator attention_backward_extras(Tensor output) {
  const Tensor d_output = output;
  const Tensor d_queries = output;  // Exact where keys and values are equally wide.
  const Tensor accumulator = d_queries.widened();
  return {.backward = reads(output, d_output) + writes(accumulator)  // Sum the rows, and clear.
                      + reads(accumulator) + writes(d_queries),      // Cast.
          .kernels = 2};
}

// Each step of the ring rescales its partial results and adds them to the sums so far.
MemoryBoundOperator merge_ring_steps(Tensor output, Tensor keys, Tensor values, int steps) {
  constexpr int kKernelsInStep = 3;
  const auto accumulate = [](Tensor partial) {
    const Tensor sum = partial;
    return reads(partial) + rewrites(sum);
  };
  const MemoryTraffic step = accumulate(output) + accumulate(keys) + accumulate(values);
  return {.forward = step * steps, .backward = step * steps, .kernels = kKernelsInStep * steps};
}

MemoryBoundOperator route(Tensor scores) {
  constexpr int kSteps = 4;  // The softmax, the choice of experts, their counts and the balancing loss.
  constexpr int kKernelsInStep = 2;
  const MemoryTraffic traffic = rewrites(scores) * kSteps;
  return {.forward = traffic, .backward = traffic, .kernels = kKernelsInStep * kSteps};
}

MemoryBoundOperator permute_and_unpermute(Tensor routed, int sorts) {
  const int copies = 2 * sorts;
  const MemoryTraffic traffic = rewrites(routed) * copies;
  return {.forward = traffic, .backward = traffic, .kernels = copies};
}

}  // namespace gradwire::operators
