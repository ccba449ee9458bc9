#include "workloads/training/layers/operators.h"

// A name that starts with d_ is a gradient, which has the size of its tensor. Tensors of one number for each row, such
// as a norm's mean, are left out, though their kernels are counted.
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

MemoryBoundOperator fused_cross_entropy(Tensor logits) {
  const Tensor softmax = logits;
  const Tensor d_logits = logits;
  return {.forward = reads(logits)  // For each token's maximum.
                     + reads(logits) + writes(softmax),
          .backward = reads(softmax) + writes(d_logits),
          .kernels = 2,
          .saves = {softmax},
          .scratch = {d_logits}};
}

MemoryBoundOperator eager_cross_entropy(Tensor logits) {
  const Tensor copy = logits.widened();
  const Tensor fp32_softmax{logits.elements, sizeof(float)};
  const Tensor d_logits = logits;
  return {.forward = reads(logits) + writes(copy)        // Cast.
                     + reads(copy)                       // Find the maximum.
                     + rewrites(copy)                    // Subtract it.
                     + rewrites(copy)                    // Exponentiate.
                     + reads(copy)                       // Sum.
                     + rewrites(copy),                   // Divide.
          .backward = rewrites(copy)                     // Scale.
                      + reads(copy) + writes(d_logits),  // Cast.
          .kernels = 8,
          .saves = {fp32_softmax},
          .scratch = {copy}};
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
  const Tensor squares = copy;
  const Tensor scaled = copy;
  const Tensor normed = input;
  const Tensor d_narrow = input;
  const Tensor d_wide = copy;
  return {.forward = reads(input) + writes(copy)                    // Cast.
                     + reads(copy) + writes(squares)                // Square.
                     + reads(squares)                               // Take the mean.
                     + reads(copy) + writes(scaled)                 // Scale.
                     + reads(scaled) + writes(normed)               // Cast.
                     + rewrites(normed),                            // Multiply by the weight.
          .backward = rewrites(d_narrow) + reads(d_narrow, normed)  // Through the weight, and its own gradient.
                      + reads(d_narrow) + writes(d_wide)            // Cast.
                      + rewrites(d_wide) + reads(d_wide, copy)      // Through the scale, and its own gradient.
                      + writes(d_wide)                              // Spread that over the mean's terms.
                      + reads(d_wide, copy) + writes(d_wide)        // Through the square.
                      + reads(d_wide, d_wide) + writes(d_wide)      // Add the two paths.
                      + reads(d_wide) + writes(d_narrow),           // Cast.
          .kernels = 7,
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
  const Tensor mask_of_bools{input.elements, sizeof(bool)};
  return {
      .forward = rewrites(input) + writes(mask), .backward = rewrites(d_input) + reads(mask), .saves = {mask_of_bools}};
}

MemoryBoundOperator dropout_fused_with_add(Tensor input) {
  const Tensor mask = input.narrowed();
  MemoryBoundOperator fused = dropout(input);
  fused.forward = writes(mask);
  return fused;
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

MemoryBoundOperator eager_rotary(Tensor queries, Tensor keys) {
  constexpr int kSteps = 3;  // The cosine's term, the sine's, and their sum.
  const MemoryBoundOperator step = fused_rotary(queries, keys);
  return {.forward = step.forward * kSteps, .backward = step.backward * kSteps, .kernels = step.kernels * kSteps};
}

// The three gradients are copied into one tensor even where the forward pass only takes views.
MemoryBoundOperator split_qkv(Tensor queries, Tensor keys, Tensor values, bool is_view) {
  const MemoryTraffic copy = rewrites(queries) + rewrites(keys) + rewrites(values);
  return {.forward = is_view ? MemoryTraffic() : copy, .backward = copy};
}

// A causal kernel does not read above the diagonal.
MemoryBoundOperator fused_softmax(Tensor scores, bool causal) {
  const Tensor probabilities = scores;
  const Tensor d_probabilities = scores;
  const Tensor d_scores = scores;
  const auto unmasked = [&](Tensor tensor) { return causal ? tensor.half() : tensor; };
  return {.forward = reads(unmasked(scores)) + writes(probabilities),
          .backward = reads(unmasked(probabilities), unmasked(d_probabilities)) + writes(d_scores),
          .saves = {probabilities},
          .scratch = {d_probabilities, d_scores}};
}

MemoryBoundOperator eager_softmax(Tensor scores) {
  const MemoryTraffic scale = rewrites(scores);
  const MemoryTraffic mask = rewrites(scores);
  MemoryBoundOperator softmax = fused_softmax(scores, /*causal=*/false);
  softmax.forward = scale + mask + softmax.forward;
  softmax.backward = softmax.backward + mask + scale;
  softmax.kernels = 3;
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
