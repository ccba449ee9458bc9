#include <algorithm>

#include "sim/error.h"
#include "workloads/training/layers/transformer_builder.h"

// Mamba-2 and linear attention, as the block-wise kernels of mamba_ssm and flash-linear-attention run them.
namespace gradwire {
namespace {

// What lies between the projections, on one GPU: whole sequences, for some of the heads.
struct Scan {
  int64_t blocks = 0;  // Over all its heads and sequences.
  Tensor queries_and_keys;
  Tensor values;  // The gate and the output are as large.
  Tensor decays;  // In 32 bits.
  Tensor states;  // One at the start of each block.

  Tensor inputs() const { return {queries_and_keys.elements + values.elements, values.element_bytes}; }
};

// Context-parallel ranks trade their tokens for heads. If there are too few to share out, some ranks repeat others'
// work.
Scan scan_of(const TransformerBuilder& layer, const LinearAttention& attention) {
  const int64_t ranks = int64_t{layer.layout().tp} * layer.layout().cp;
  const int64_t heads = ceil_div(attention.heads, ranks);
  const int64_t tokens = layer.sequences() * layer.run().seq_len;
  const int64_t blocks = layer.sequences() * heads * ceil_div(layer.run().seq_len, attention.block());
  const int64_t decays = attention.kind == LinearAttention::Kind::kKimiDelta ? attention.key_dim : 1;
  return {.blocks = blocks,
          .queries_and_keys = layer.tensor(tokens, 2 * ceil_div(attention.key_heads, ranks) * attention.key_dim),
          .values = layer.tensor(tokens, heads * attention.value_dim),
          .decays = {1.0 * tokens * heads * decays, sizeof(float)},
          .states = layer.tensor(blocks, attention.key_dim * attention.value_dim)};
}

// The block-wise kernels keep only their inputs, so the backward pass first makes the states again. It then has two
// GEMMs for each of the forward pass's.
void add_scan(TransformerBuilder& layer, const LinearAttention& attention, const Scan& scan) {
  // Their small GEMMs are timed as one batch with the same multiply-adds, which also writes an output for each block.
  const int64_t depth = std::max<int64_t>(1, checked_round(multiply_adds_in_head(attention) / attention.value_dim));
  const MathFormat format = layer.run().plain_format(layer.kernels().gpu());
  const Duration gemms = layer.kernels().gemm(
      {attention.block(), aligned_length(attention.value_dim), aligned_length(depth), scan.blocks, format});
  constexpr int kForwardKernels = 3;  // Each block's own state, the states passed on, and the outputs.
  constexpr int kBackwardPasses = 3;
  layer.cost.forward.add_attention(gemms, kForwardKernels);
  layer.cost.backward.add_attention(gemms * kBackwardPasses, kForwardKernels * kBackwardPasses);

  // That batch reads its operands, states included. What remains is to write the states and the decays' running sums,
  // and under the delta rule the transformed keys and values.
  MemoryTraffic intermediates = writes(scan.states) + rewrites(scan.decays);
  if (attention.has_delta_rule()) intermediates = intermediates + rewrites(scan.inputs());
  const Tensor d_states = scan.states;
  layer.add(MemoryBoundOperator{.forward = intermediates,
                                .backward = intermediates * 2 + writes(scan.inputs()),
                                .kernels = 2,
                                .saves = {scan.inputs(), scan.decays},
                                .scratch = {scan.states, d_states, scan.inputs()}});
}

// One kernel gates the output and normalises it.
MemoryBoundOperator gated_norm(Tensor input) {
  const Tensor gate = input;
  const Tensor output = input;
  const Tensor d_output = input;
  const Tensor d_input = input;
  const Tensor d_gate = input;
  return {.forward = reads(input, gate) + writes(output),
          .backward = reads(input, gate, d_output) + writes(d_input, d_gate),
          .saves = {input, gate}};
}

// As in Megatron, an all-to-all before the convolution and another after the scan, each of which the GPU waits for.
void add_head_exchanges(TransformerBuilder& layer, const Scan& scan) {
  const Tensor gate = scan.values;
  for (const double bytes : {scan.inputs().bytes() + gate.bytes(), scan.values.bytes()}) {
    for (PassCost* pass : {&layer.cost.forward, &layer.cost.backward})
      pass->add_collective({.group = ProcessGroup::kContext, .call = {Op::kAllToAll, whole_bytes(bytes)}});
  }
}

}  // namespace

void add_mixer(TransformerBuilder& layer, const LinearAttention& attention) {
  precondition(attention.heads % layer.layout().tp == 0, "tp divides the heads");
  layer.add_projections(weights_of(attention, layer.model().hidden, layer.layout().tp));
  const Scan scan = scan_of(layer, attention);
  // A short convolution along the sequence is fused with the activation, and moves no more bytes.
  layer.add(operators::activation(scan.inputs()));
  if (attention.has_delta_rule()) layer.add(operators::fused_norm(scan.queries_and_keys));
  add_scan(layer, attention, scan);
  layer.add(gated_norm(scan.values));
  layer.save_gemm_input(scan.values);
  if (layer.layout().cp > 1) add_head_exchanges(layer, scan);
}

}  // namespace gradwire
