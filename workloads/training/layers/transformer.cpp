#include <algorithm>
#include <utility>

#include "workloads/training/layers/transformer_builder.h"

namespace gradwire {
namespace {

// One tensor-parallel rank's share, which Megatron pads.
int64_t local_vocab(const TransformerBuilder& layer) {
  constexpr int64_t kVocabularyUnit = 128;
  return ceil_div(layer.model().vocab, kVocabularyUnit * layer.layout().tp) * kVocabularyUnit;
}

Tensor embedding_table(const TransformerBuilder& layer) {
  return layer.tensor(local_vocab(layer), layer.model().hidden);
}

void add_norm(TransformerBuilder& layer) {
  const Tensor input = layer.hidden_states();
  MemoryBoundOperator norm = operators::fused_norm(input);
  const MemoryTraffic one_kernel = norm.forward;
  // PyTorch has always had LayerNorm as one kernel.
  if (!layer.software().fused_norm && layer.model().normalization == Normalization::kRmsNorm) {
    norm = operators::eager_rms_norm(input);
  }
  if (layer.recomputes_elementwise()) {
    norm.saves = {input};
    layer.recompute_gemm_input(one_kernel);
  } else {
    const Tensor output = input;
    layer.save_gemm_input(output);
  }
  layer.add(norm);
}

void add_residual(TransformerBuilder& layer) {
  const Tensor input = layer.hidden_states();
  layer.add(operators::residual_add(input));
  if (!layer.software().dropout) return;
  layer.add(layer.software().fused_elementwise ? operators::dropout_fused_with_add(input) : operators::dropout(input));
}

void add_loss(TransformerBuilder& layer) {
  const Tensor logits = layer.tensor(layer.tokens(), local_vocab(layer));
  layer.add(layer.software().fused_loss ? operators::fused_cross_entropy(logits)
                                        : operators::eager_cross_entropy(logits));
  if (layer.layout().tp == 1) return;
  // The ranks agree on each token's maximum, target logit and sum.
  const Tensor statistic{1.0 * layer.tokens(), sizeof(float)};
  layer.cost.forward.add_collective(
      {.group = ProcessGroup::kTensor, .call = {Op::kAllReduce, whole_bytes(statistic.bytes())}, .repeats = 3});
}

// These four each take an empty builder.
LayerCost embedding_cost(TransformerBuilder layer) {
  const Tensor table = embedding_table(layer);
  layer.cost.parameters.dense = table.elements;
  layer.add(operators::embedding_lookup(layer.tensor(layer.tokens(), layer.model().hidden)));
  layer.add(operators::embedding_table_gradient(table));
  layer.accumulate_gradients(table.elements);
  layer.leave_tensor_parallel_region(layer.tokens());
  return std::move(layer.cost);
}

LayerCost decoder_layer_cost(TransformerBuilder layer, const TransformerLayer& parts) {
  add_norm(layer);
  std::visit([&](const auto& mixer) { add_mixer(layer, mixer); }, parts.mixer);
  add_residual(layer);
  add_norm(layer);
  const Duration last_gemm =
      std::visit([&](const auto& part) { return add_feed_forward(layer, part); }, parts.feed_forward);
  add_residual(layer);
  if (layer.layout().recompute == Recompute::kFull) {
    layer.recompute_from(layer.hidden_states());
    // Dropout would need the last GEMM's output for its mask.
    const Software& software = layer.software();
    if (software.recompute_stops_early && !software.dropout) layer.cost.backward.compute -= last_gemm;
  }
  return std::move(layer.cost);
}

LayerCost mtp_layer_cost(TransformerBuilder layer, const TransformerLayer& parts) {
  layer.add_linear(mtp_projection(layer.model().hidden, layer.layout().tp), layer.tokens());
  return decoder_layer_cost(std::move(layer), parts);
}

LayerCost output_layer_cost(TransformerBuilder layer) {
  const Transformer& model = layer.model();
  const Tensor table = embedding_table(layer);
  // In a pipeline, even a tied output layer has its own copy of the table.
  if (!model.tied_embeddings || layer.layout().pp > 1) layer.cost.parameters.dense = table.elements;
  const MathFormat format = layer.run().plain_format(layer.kernels().gpu());
  for (size_t predicted = 0; predicted <= model.mtp_layers.size(); ++predicted) {
    add_norm(layer);
    const GemmTimes times = layer.add(GemmOperator{{layer.tokens(), local_vocab(layer), model.hidden, 1, format}});
    layer.cost.backward.weight_gradients += times.weight_gradient;
    if (!layer.software().fused_accumulation) layer.accumulate_gradients(table.elements);
    layer.enter_tensor_parallel_region(layer.tokens());
    add_loss(layer);
  }
  return std::move(layer.cost);
}

// Each kind of layer is costed once, however often it comes back.
std::vector<RepeatedLayer> repeated_costs(const std::vector<TransformerLayer>& layers, const TransformerBuilder& empty,
                                          LayerCost (*cost_of_kind)(TransformerBuilder, const TransformerLayer&)) {
  std::vector<TransformerLayer> kinds;  // Of each entry in `costs`.
  std::vector<RepeatedLayer> costs;
  for (const TransformerLayer& layer : layers) {
    if (!kinds.empty() && kinds.back() == layer) {
      ++costs.back().count;
      continue;
    }
    const auto known = std::ranges::find(kinds, layer);
    costs.push_back({known == kinds.end() ? cost_of_kind(empty, layer) : costs[known - kinds.begin()].layer});
    kinds.push_back(layer);
  }
  return costs;
}

}  // namespace

ModelCost cost_of(const Transformer& model, const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels) {
  const TransformerBuilder empty(model, run, micro_batch, kernels);
  ModelCost cost;
  cost.input.push_back({embedding_cost(empty)});
  cost.body = repeated_costs(model.decoder_layers, empty, decoder_layer_cost);
  cost.output = repeated_costs(model.mtp_layers, empty, mtp_layer_cost);
  cost.output.push_back({output_layer_cost(empty)});
  // Tensor-parallel ranks each send a part, whether or not the sequence is split.
  cost.p2p_bytes = whole_bytes(empty.tensor(empty.tokens(), model.hidden).bytes() / run.layout.tp);
  if (model.tied_embeddings) cost.tied_gradients = whole_bytes(run.gradient_bytes() * embedding_table(empty).elements);
  return cost;
}

}  // namespace gradwire
