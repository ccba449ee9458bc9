#include <algorithm>

#include "sim/error.h"
#include "workloads/training/layers/dispatch.h"
#include "workloads/training/layers/mlp.h"

namespace gradwire {
namespace {

void add_router(TransformerBuilder& layer, int64_t tokens) {
  const Transformer& model = layer.model();
  const MathFormat format = layer.run().plain_format(layer.kernels().gpu());
  layer.add(GemmOperator{{tokens, aligned_length(model.experts), model.hidden, 1, format}});
  layer.cost.parameters.dense += 1.0 * model.hidden * model.experts;
  const Tensor scores{1.0 * tokens * model.experts, sizeof(float)};
  layer.add(operators::route(scores));
  layer.save(scores);
}

// PyTorch's selective checkpoints save the results of plain GEMMs and of all-to-alls, but not of grouped GEMMs.
bool recomputes_all_kernels(const TransformerBuilder& block) {
  return block.recomputes_gemms() && !block.run().fused_permute;
}

// Each of so many experts gets `rows` tokens.
void add_expert_mlps(TransformerBuilder& block, const Mlp& expert, int64_t rows, int64_t experts) {
  const std::vector<WeightMatrix> weights = weights_of(expert, block.model().hidden, block.layout().expert_tp());
  block.save_gemm_input(block.tensor(rows * experts, block.model().hidden));
  block.add_grouped_linear(weights.front(), rows, experts);
  block.add_grouped_linear(weights.back(), rows, experts);
  add_mlp_activation(block, expert, weights.front(), rows * experts, {},
                     block.run().recomputes(&RecomputedModules::moe_act));
}

// Kernels that the host launches for each expert by itself, forward and backward.
std::pair<int, int> launches_for_each_expert(const TransformerBuilder& block) {
  constexpr int kGemms = 2;
  const int casts = block.is_quantized() ? kGemms : 0;
  if (!block.software().grouped_experts) {
    constexpr int kOthers = 8;  // To find its tokens, gather them, activate, scale and add them back.
    return {kGemms + casts + kOthers, 2 * (kGemms + kOthers) + casts};
  }
  // Transformer Engine's grouped call is one cuBLAS call for each expert. PyTorch's and DeepGEMM's are single kernels.
  const Framework framework = block.run().framework;
  if (framework != Framework::kMegatron && framework != Framework::kMegatronDeepspeed) return {0, 0};
  return {kGemms + casts, 2 * kGemms + casts};
}

// Sizes here depend on the routing, so only a graph of the whole step, which keeps them on the GPU, spares the host.
// Otherwise it waits in the forward pass for the counts of tokens, and so loses its lead. The kernels up to the
// experts' first GEMM, about half of them, are short, so the GPU then waits for each.
void charge_host(TransformerBuilder& block, int64_t local_experts) {
  LayerCost& cost = block.cost;
  cost.forward.launches = cost.backward.launches = 0;
  if (block.software().cuda_graphs == CudaGraphs::kFull) return;
  const Constants& constants = block.kernels().constants();
  const Duration shared = constants.duration("experts.block_launch_time");
  const Duration each = constants.duration("experts.expert_launch_time") * local_experts;
  const auto [forward, backward] = launches_for_each_expert(block);
  cost.forward.routed_launching = shared + each * forward;
  cost.backward.routed_launching = shared + each * backward;
  const bool needs_counts = block.layout().ep > 1 || forward > 0;
  if (needs_counts) cost.forward.host_stall = cost.forward.routed_launching / 2;
}

void add_routed_experts(TransformerBuilder& block, const MixtureOfExperts& mixture, int64_t tokens) {
  const Layout& layout = block.layout();
  const int64_t local_experts = block.model().experts / layout.ep;
  precondition(local_experts > 0 && local_experts * layout.ep == block.model().experts, "ep divides the experts");
  const TokenRouting routing{tokens, mixture.top_k,
                             weights_of(mixture.expert, block.model().hidden, layout.expert_tp()).front().outputs};
  const double load = routing.busiest_load(block, layout.ep);
  add_dispatch_and_combine(block, routing);

  const double copies = load * tokens * mixture.top_k * layout.expert_tp();
  const int64_t rows = std::max<int64_t>(1, checked_round(copies / local_experts));
  const int64_t together = block.software().grouped_experts ? local_experts : 1;
  const auto add_mlps = [&](TransformerBuilder& part) { add_expert_mlps(part, mixture.expert, rows, together); };
  block.cost.add(cost_apart(block, add_mlps), static_cast<int>(local_experts / together));
  // Another rank is the busiest in each layer, so what piles up over many layers is the mean.
  const double excess = block.cost.saved_bytes * (1 - 1 / load);
  block.cost.saved_bytes -= excess;
  block.cost.scratch_bytes += excess;
  charge_host(block, local_experts);
}

void recompute_between_transfers(TransformerBuilder& block, const MixtureOfExperts& mixture, int64_t tokens) {
  const std::vector<LayerCollective> transfers = block.cost.backward.collectives;
  const int saved_results = block.layout().ep > 1 ? 2 : 0;
  block.recompute_from(block.tensor(saved_results * tokens * mixture.top_k, block.model().hidden));
  block.cost.backward.collectives = transfers;
}

void add_mixture(TransformerBuilder& layer, const MixtureOfExperts& mixture) {
  if (mixture.shared_experts > 0) add_mlp(layer, mixture.shared_mlp());
  // Each tensor-parallel rank routes its own part of the tokens.
  const Layout& layout = layer.layout();
  const int64_t tokens = ceil_div(layer.tokens(), layout.tp);
  add_router(layer, tokens);
  layer.cost.add(cost_apart(layer, [&](TransformerBuilder& block) {
    add_routed_experts(block, mixture, tokens);
    if (recomputes_all_kernels(block)) recompute_between_transfers(block, mixture, tokens);
  }));
  if (layout.tp == 1 || layout.sequence_parallel) return;
  // Without sequence parallelism, every rank then needs all of them again.
  const LayerCollective gather{.group = ProcessGroup::kTensor,
                               .call = {Op::kAllGather, whole_bytes(layer.hidden_states().bytes())}};
  layer.cost.forward.add_collective(gather);
  layer.cost.backward.add_collective(gather);
}

}  // namespace

Duration add_feed_forward(TransformerBuilder& layer, const MixtureOfExperts& mixture) {
  layer.cost.add(cost_apart(layer, [&](TransformerBuilder& module) {
    add_mixture(module, mixture);
    if (module.run().recomputes(&RecomputedModules::moe)) module.recompute_from({});
  }));
  // The router's gradient needs the experts' outputs.
  return {};
}

}  // namespace gradwire
