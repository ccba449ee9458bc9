#include <algorithm>
#include <cmath>

#include "sim/error.h"
#include "workloads/training/layers/transformer_builder.h"
#include "workloads/training/stragglers.h"

namespace gradwire {
namespace {

// What lies between an MLP's two linear layers, for `rows` tokens.
void add_mlp_activation(TransformerBuilder& layer, const Mlp& mlp, const WeightMatrix& fc1, int64_t rows,
                        Duration fc1_time, bool recomputes_output) {
  const Tensor input = layer.tensor(rows, fc1.outputs);
  const Tensor output = mlp.gated ? input.half() : input;
  MemoryBoundOperator activation = mlp.gated ? operators::fused_swiglu(input) : operators::activation(input);
  const MemoryTraffic one_kernel = activation.forward;
  if (mlp.gated && !layer.software().fused_elementwise) activation = operators::eager_swiglu(input);
  if (!mlp.gated && !layer.software().fused_gelu)
    activation = operators::eager_tanh_gelu(input, layer.run().weight_bytes());

  if (layer.recomputes_elementwise()) activation.saves = {input};
  if (layer.recomputes_gemms()) {
    // Every other GEMM runs again. PyTorch has the gate and the up projection as two, so that is half of fc1.
    layer.cost.backward.add_kernels(fc1_time / 2);
    activation.saves = {input.half()};
  }
  // The gradients of these four are alive together.
  const Tensor mlp_input = layer.tensor(rows, layer.model().hidden);
  const Tensor mlp_output = mlp_input;
  activation.scratch = {mlp_input, input, output, mlp_output};
  layer.add(activation);

  if (recomputes_output) {
    layer.recompute_gemm_input(one_kernel);
  } else {
    layer.save_gemm_input(output);
  }
}

void add_router(TransformerBuilder& layer) {
  const Transformer& model = layer.model();
  const MathFormat format = layer.run().plain_format(layer.kernels().gpu());
  layer.add(GemmOperator{{layer.local_tokens(), aligned_length(model.experts), model.hidden, 1, format}});
  layer.cost.parameters.dense += 1.0 * model.hidden * model.experts;
  const Tensor scores{1.0 * layer.local_tokens() * model.experts, sizeof(float)};
  layer.add(operators::route(scores));
}

// The tokens of the busiest rank over the mean; the whole group waits for it. A rank's load is the mean of its
// experts' independent loads, so its relative deviation is theirs over the root of their number.
double busiest_rank_load(const TrainingRun& run, int64_t local_experts) {
  return 1 + run.expert_load_spread / std::sqrt(local_experts) * expected_largest_draw(run.layout.ep);
}

// Each of this GPU's experts gets `rows` tokens. Their tensor-parallel collectives overlap nothing.
void add_routed_experts(TransformerBuilder& layer, const Mlp& expert, int64_t rows, int64_t local_experts) {
  const std::vector<WeightMatrix> weights = weights_of(expert, layer.model().hidden, layer.layout().tp);
  const GemmTimes fc1 = layer.add_grouped_linear(weights.front(), rows, local_experts);
  layer.add_grouped_linear(weights.back(), rows, local_experts);
  const int64_t all_rows = rows * local_experts;
  layer.enter_tensor_parallel_region(all_rows);
  layer.leave_tensor_parallel_region(all_rows);
  // Megatron can recompute an activation's output only in an expert.
  add_mlp_activation(layer, expert, weights.front(), all_rows, fc1.forward, layer.recomputes_elementwise());
}

// What is sent to the experts and back, over one 16-bit copy of a token for each expert that it chose. DeepEP sends
// one copy to each destination: a node, or a GPU if the group has one node. Each of a token's k choices misses a given
// one of n destinations with probability 1 - 1/n, so it reaches n (1 - (1 - 1/n)^k) of them.
double dispatched_share(const TransformerBuilder& layer, int64_t top_k) {
  if (!layer.software().dispatch_by_node || top_k <= 2) return 1;
  const Layout& layout = layer.layout();
  const double nodes = ceil_div(int64_t{layout.ep} * layout.tp, layer.run().nvlink_domain_gpus);
  const double destinations = nodes > 1 ? std::min<double>(nodes, layout.ep) : layout.ep;
  const double reached = destinations * (1 - std::pow(1 - 1 / destinations, top_k));
  constexpr double kQuantizedShare = (8.0 + 16) / (16 + 16);  // Dispatch in 8 bits, and combine in 16.
  return reached / top_k * (layer.is_quantized() ? kQuantizedShare : 1);
}

// Each direction has a dispatch and a combine. They can overlap whatever kernels no other collective does.
void add_all_to_alls(TransformerBuilder& layer, Tensor routed, int64_t top_k) {
  const Call call{Op::kAllToAll, whole_bytes(routed.bytes() * dispatched_share(layer, top_k))};
  for (PassCost* pass : {&layer.cost.forward, &layer.cost.backward}) {
    using enum ProcessGroup;
    pass->add_collective(
        {.group = kExpert, .call = call, .repeats = 2, .overlapped = layer.software().overlap_experts});
    pass->overlap_window(kExpert) = pass->compute - pass->overlap_window(kTensor) - pass->overlap_window(kContext);
  }
}

}  // namespace

Duration add_feed_forward(TransformerBuilder& layer, const Mlp& mlp) {
  const std::vector<WeightMatrix> weights = weights_of(mlp, layer.model().hidden, layer.layout().tp);
  const GemmTimes fc1 = layer.add_linear(weights.front(), layer.tokens());
  const GemmTimes fc2 = layer.add_linear(weights.back(), layer.tokens());
  layer.enter_tensor_parallel_region(layer.tokens(), fc1);
  layer.leave_tensor_parallel_region(layer.tokens(), fc2);
  add_mlp_activation(layer, mlp, weights.front(), layer.tokens(), fc1.forward, layer.recomputes_gemms());
  return fc2.forward;
}

Duration add_feed_forward(TransformerBuilder& layer, const MixtureOfExperts& mixture) {
  const int ep = layer.layout().ep;
  const int64_t local_experts = layer.model().experts / ep;
  precondition(local_experts > 0 && local_experts * ep == layer.model().experts, "ep divides the experts");
  if (mixture.shared_experts > 0) add_feed_forward(layer, mixture.shared_mlp());
  add_router(layer);

  const double load = busiest_rank_load(layer.run(), local_experts);
  Tensor routed = layer.hidden_states();
  routed.elements *= load * mixture.top_k;
  // Tokens are sorted by rank, and on arrival by expert. One sort does if there is only one of either.
  layer.add(operators::permute_and_unpermute(routed, /*sorts=*/ep > 1 && local_experts > 1 ? 2 : 1));
  layer.save_gemm_input(routed);
  const int64_t rows = std::max<int64_t>(1, checked_round(load * layer.tokens() * mixture.top_k / local_experts));
  add_routed_experts(layer, mixture.expert, rows, local_experts);
  if (ep > 1) add_all_to_alls(layer, routed, mixture.top_k);
  // The router's gradient needs the experts' outputs.
  return {};
}

}  // namespace gradwire
