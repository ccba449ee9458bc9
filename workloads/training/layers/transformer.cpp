#include <algorithm>
#include <utility>

#include "workloads/training/layers/transformer_builder.h"

namespace gradwire {
namespace {

// One tensor-parallel rank's share.
int64_t local_vocab(const TransformerBuilder& layer) {
  const int64_t unit = layer.software().pad_vocabulary ? 128 : 1;
  return ceil_div(layer.model().vocab, unit * layer.layout().tp) * unit;
}

Tensor embedding_table(const TransformerBuilder& layer) {
  return layer.tensor(local_vocab(layer), layer.model().hidden);
}

// DeepSpeed has no root unit: it gathers and frees the tables as it does any weight.
void hold_table(TransformerBuilder& layer) {
  const Framework framework = layer.run().framework;
  layer.cost.parameters.dense = embedding_table(layer).elements;
  if (framework != Framework::kDeepspeed && framework != Framework::kMegatronDeepspeed)
    layer.cost.root_parameters = layer.cost.parameters.dense;
}

// The linear layers that read a part's input, where they are not fused. Models of Llama's line have queries, keys and
// values apart, and a gate apart from the up projection.
int separate_projections(const Mixer& mixer) {
  const auto* attention = std::get_if<SelfAttention>(&mixer);
  return attention != nullptr && attention->rotary ? 3 : 1;
}

int separate_projections(const FeedForward& feed_forward) {
  const auto* mlp = std::get_if<Mlp>(&feed_forward);
  return mlp != nullptr && mlp->gated ? 2 : 1;
}

// A norm, and its output's way to the linear layers that read it.
void add_norm(TransformerBuilder& layer, int projections) {
  const Software& software = layer.software();
  const Tensor input = layer.residual_stream();
  const Tensor output = layer.hidden_states();
  MemoryBoundOperator norm = operators::fused_norm(input);
  const MemoryTraffic one_kernel = norm.forward;
  // PyTorch has always had LayerNorm as one kernel.
  if (!software.fused_norm && layer.model().normalization == Normalization::kRmsNorm)
    norm = operators::eager_rms_norm(input);

  const int readers = software.fused_projections ? 1 : projections;
  layer.cost.forward.launches += readers - 1;
  layer.cost.backward.launches += int64_t{2} * (readers - 1);
  int copies = 1;
  if (!software.fused_elementwise) {
    layer.add(operators::fan_out(input, readers));
    // Under autocast each reader makes, and saves, a 16-bit copy of its own.
    if (input.element_bytes > output.element_bytes) copies = readers;
    for (int i = 0; i < copies; ++i) layer.add(operators::cast(input, output));
  }
  if (layer.run().recomputes(&RecomputedModules::layernorm)) {
    norm.saves = {input};
    layer.recompute_gemm_input(one_kernel);
  } else {
    layer.save_gemm_input({output.elements * copies, output.element_bytes});
  }
  layer.add(norm);
}

void add_residual(TransformerBuilder& layer) {
  const Tensor branch = layer.hidden_states();
  const Software& software = layer.software();
  MemoryBoundOperator addition = operators::residual_add(layer.residual_stream());
  if (!software.fused_elementwise) addition.backward = addition.backward + casts(layer.residual_stream(), branch);
  // A compiler adds inside the next norm's kernel, which then reads one tensor more and writes one more.
  if (software.compile)
    addition = {.forward = reads(branch) + writes(layer.residual_stream()), .backward = reads(layer.residual_stream())};
  layer.add(addition);
  if (!software.dropout) return;
  layer.add(software.fused_elementwise ? operators::dropout_fused_with_add(branch) : operators::dropout(branch));
}

// The output layer's GEMM and the loss, over so many tokens at once.
void add_logits_and_loss(TransformerBuilder& layer, int64_t tokens) {
  const Software& software = layer.software();
  const Tensor table = embedding_table(layer);
  const MathFormat format = layer.run().plain_format(layer.kernels().gpu());
  const GemmTimes times =
      layer.add(GemmOperator{.forward = {tokens, local_vocab(layer), layer.model().hidden, 1, format},
                             .is_frozen = layer.run().lora_rank > 0,
                             .adds_to_fp32 = software.chunked_loss});
  if (!software.chunked_loss) layer.cost.backward.weight_gradients += times.weight_gradient;
  const Tensor logits{1.0 * tokens * local_vocab(layer), table.element_bytes};
  if (software.fused_loss && software.in_place_loss && software.chunked_loss) {
    layer.add(operators::cross_entropy_with_gradient(logits));
  } else if (software.fused_loss) {
    layer.add(operators::fused_cross_entropy(logits, software.in_place_loss));
  } else {
    layer.add(software.in_place_loss ? operators::in_place_cross_entropy(logits)
                                     : operators::eager_cross_entropy(logits));
  }
}

// Each chunk of tokens runs forward and backward at once, so only the gradient of the layer's input outlives it.
// Liger and torchtitan use at least eight chunks.
void add_chunked_loss(TransformerBuilder& layer, const TransformerBuilder& empty) {
  constexpr int64_t kLeastChunks = 8;
  constexpr int64_t kMostChunkTokens = 4096;
  const int64_t chunks = std::max(std::min(kLeastChunks, layer.tokens()), ceil_div(layer.tokens(), kMostChunkTokens));
  TransformerBuilder chunk = empty;
  add_logits_and_loss(chunk, ceil_div(layer.tokens(), chunks));
  chunk.cost.forward.add(std::exchange(chunk.cost.backward, {}));
  chunk.cost.scratch_bytes += std::exchange(chunk.cost.saved_bytes, 0);
  layer.cost.add(chunk.cost, static_cast<int>(chunks));
  layer.save(layer.tensor(layer.tokens(), layer.model().hidden));
}

// The ranks agree on each token's maximum, target logit and sum.
void add_loss_collectives(TransformerBuilder& layer) {
  if (layer.layout().tp == 1) return;
  const Tensor statistic{1.0 * layer.tokens(), sizeof(float)};
  layer.cost.forward.add_collective(
      {.group = ProcessGroup::kTensor, .call = {Op::kAllReduce, whole_bytes(statistic.bytes())}, .repeats = 3});
}

// Of latent attention, only the narrow inputs of the up projections are saved, and not the queries, keys and values.
void recompute_up_projections(TransformerBuilder& layer, const Mixer& mixer) {
  const auto* attention = std::get_if<SelfAttention>(&mixer);
  if (attention == nullptr || !attention->mla) return;
  const LatentAttention& mla = *attention->mla;
  const int64_t heads = attention->heads / layer.layout().tp;
  const MathFormat format = layer.run().layer_format(layer.kernels().gpu());
  for (const auto& [inputs, width] :
       {std::pair{mla.q_rank > 0 ? mla.q_rank : layer.model().hidden, attention->key_width()},
        {mla.kv_rank, mla.nope_width + mla.value_width}}) {
    layer.cost.backward.add_gemm(layer.kernels().gemm({layer.tokens(), heads * width, inputs, 1, format}));
  }
  const Tensor qkv = layer.tensor(layer.tokens(), heads * (2 * attention->key_width() + attention->value_width()));
  layer.add(MemoryBoundOperator{.backward = rewrites(qkv), .scratch = {qkv}});  // The rotation, and joining the parts.
  layer.cost.saved_bytes -= qkv.bytes();
}

// These each take an empty builder.
LayerCost embedding_cost(TransformerBuilder layer) {
  const Tensor table{embedding_table(layer).elements, layer.run().weight_bytes()};
  hold_table(layer);
  MemoryBoundOperator lookup = operators::embedding_lookup(layer.tensor(layer.tokens(), layer.model().hidden));
  if (layer.run().lora_rank > 0) {
    lookup.backward = {};
  } else {
    MemoryBoundOperator gradient = operators::embedding_table_gradient(table);
    // It exists beside the sum of earlier micro-batches, or beside the gradient that the output layer made.
    const bool is_tied_here = layer.model().tied_embeddings && layer.layout().pp == 1;
    if (is_tied_here || layer.run().micro_batches() > 1) gradient.scratch = {table};
    layer.add(gradient);
    if (is_tied_here && !layer.software().fused_accumulation) layer.add(operators::fan_out(table, /*readers=*/2));
    layer.accumulate_gradients(table.elements);
  }
  layer.add(lookup);
  layer.leave_tensor_parallel_region(layer.tokens());
  return std::move(layer.cost);
}

// Adds the layer as it runs if all that it saves is kept, and returns what add_feed_forward() does.
Duration add_decoder_layer(TransformerBuilder& layer, const TransformerLayer& parts) {
  if (parts.has_mixer()) {
    add_norm(layer, separate_projections(parts.mixer));
    std::visit([&](const auto& mixer) { add_mixer(layer, mixer); }, parts.mixer);
    add_residual(layer);
  }
  if (!parts.has_feed_forward()) return {};
  const double mixer_peak = layer.cost.saved_bytes + std::exchange(layer.cost.scratch_bytes, 0);
  add_norm(layer, separate_projections(parts.feed_forward));
  const Duration last_gemm =
      std::visit([&](const auto& part) { return add_feed_forward(layer, part); }, parts.feed_forward);
  add_residual(layer);
  // In either pass, the mixer runs while the feed-forward part has nothing saved.
  layer.cost.scratch_bytes = std::max(layer.cost.scratch_bytes, mixer_peak - layer.cost.saved_bytes);
  return last_gemm;
}

LayerCost saved_layer_cost(TransformerBuilder layer, const TransformerLayer& parts) {
  add_decoder_layer(layer, parts);
  return std::move(layer.cost);
}

LayerCost decoder_layer_cost(TransformerBuilder layer, const TransformerLayer& parts) {
  const TrainingRun& run = layer.run();
  const Duration last_gemm = add_decoder_layer(layer, parts);
  if (run.recomputes(&RecomputedModules::mla_up_proj)) recompute_up_projections(layer, parts.mixer);
  if (run.layout.recompute == Recompute::kFull) {
    layer.recompute_from(layer.residual_stream());
    // Dropout would need the last GEMM's output for its mask.
    if (run.software.recompute_stops_early && !run.software.dropout) {
      layer.cost.backward.compute -= last_gemm;
      layer.cost.backward.gemms -= last_gemm;
    }
  }
  return std::move(layer.cost);
}

LayerCost mtp_layer_cost(TransformerBuilder layer, const TransformerLayer& parts) {
  layer.add_linear(mtp_projection(layer.model().hidden, layer.layout().tp), layer.tokens());
  return decoder_layer_cost(std::move(layer), parts);
}

LayerCost output_layer_cost(const TransformerBuilder& empty) {
  TransformerBuilder layer = empty;
  const Transformer& model = layer.model();
  const Tensor table = embedding_table(layer);
  // In a pipeline, even a tied output layer has its own copy of the table.
  if (!model.tied_embeddings || layer.layout().pp > 1) hold_table(layer);
  layer.cast_weights(table.elements);
  for (size_t predicted = 0; predicted <= model.mtp_layers.size(); ++predicted) {
    add_norm(layer, /*projections=*/1);
    if (layer.software().chunked_loss) {
      add_chunked_loss(layer, empty);
    } else {
      add_logits_and_loss(layer, layer.tokens());
    }
    if (!layer.software().fused_accumulation && layer.run().lora_rank == 0) layer.accumulate_gradients(table.elements);
    layer.enter_tensor_parallel_region(layer.tokens());
    add_loss_collectives(layer);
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
  if (run.layout.recompute == Recompute::kFull && run.recompute_layers)
    cost.saved_body = repeated_costs(model.decoder_layers, empty, saved_layer_cost);
  cost.output = repeated_costs(model.mtp_layers, empty, mtp_layer_cost);
  cost.output.push_back({output_layer_cost(empty)});
  // Tensor-parallel ranks each send a part, whether or not the sequence is split.
  cost.p2p_bytes = whole_bytes(empty.tensor(empty.tokens(), model.hidden).bytes() / run.layout.tp);
  if (model.tied_embeddings && run.lora_rank == 0)
    cost.tied_gradients = whole_bytes(run.gradient_bytes() * embedding_table(empty).elements);
  return cost;
}

}  // namespace gradwire
