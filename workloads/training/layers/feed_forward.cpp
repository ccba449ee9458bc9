#include "workloads/training/layers/mlp.h"

namespace gradwire {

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
  if (layer.recomputes_gemms() && fc1_time > Duration()) {
    // Every other GEMM runs again. PyTorch has the gate and the up projection as two, so that is half of fc1.
    layer.cost.backward.add_gemm(fc1_time / 2);
    activation.saves = {input.half()};
  }
  if (layer.software().fp8_activation_input) {
    for (Tensor& saved : activation.saves) {
      saved = saved.narrowed();
      activation.forward = activation.forward + writes(saved);
    }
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

Duration add_mlp(TransformerBuilder& layer, const Mlp& mlp) {
  const std::vector<WeightMatrix> weights = weights_of(mlp, layer.model().hidden, layer.layout().tp);
  const GemmTimes fc1 = layer.add_linear(weights.front(), layer.tokens());
  const GemmTimes fc2 = layer.add_linear(weights.back(), layer.tokens());
  layer.enter_tensor_parallel_region(layer.tokens(), fc1);
  layer.leave_tensor_parallel_region(layer.tokens(), fc2);
  add_mlp_activation(layer, mlp, weights.front(), layer.tokens(), fc1.forward, layer.recomputes_gemms());
  return fc2.forward;
}

Duration add_feed_forward(TransformerBuilder& layer, const Mlp& mlp) {
  if (!layer.run().recomputes(&RecomputedModules::mlp)) return add_mlp(layer, mlp);
  layer.cost.add(cost_apart(layer, [&](TransformerBuilder& module) {
    add_mlp(module, mlp);
    module.recompute_from({});
  }));
  return {};
}

}  // namespace gradwire
