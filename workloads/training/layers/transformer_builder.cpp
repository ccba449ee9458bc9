#include "workloads/training/layers/transformer_builder.h"

#include "sim/error.h"

namespace gradwire {

TransformerBuilder::TransformerBuilder(const Transformer& model, const TrainingRun& run, int64_t micro_batch,
                                       const KernelModel& kernels)
    : LayerBuilder(run, kernels),
      model_(model),
      sequences_(micro_batch),
      tokens_(micro_batch * run.seq_len / run.layout.cp),
      local_tokens_(run.layout.sequence_parallel ? ceil_div(tokens_, run.layout.tp) : tokens_) {
  precondition(tokens_ > 0, "every context-parallel rank has tokens");
}

GemmTimes TransformerBuilder::add_weight_gemms(GemmOperator gemms) {
  const Gemm& shape = gemms.forward;
  const double parameters = 1.0 * shape.n * shape.k * shape.batch;
  gemms.is_frozen = run().lora_rank > 0;
  gemms.adds_to_fp32 = software().fused_accumulation && run().gradient_bytes() > run().element_bytes();
  const GemmTimes times = add(gemms);
  if (shape.format != MathFormat::kFp32) cast_weights(parameters);
  if (gemms.is_frozen) return times;
  cost.backward.weight_gradients += times.weight_gradient;
  if (!software().fused_accumulation) accumulate_gradients(parameters);
  if (model_.linear_biases) add(operators::bias_gradient(tensor(shape.m * shape.batch, shape.n)));
  return times;
}

// LoRA adds x A B to the layer's output, where A and B are as narrow as its rank.
void TransformerBuilder::add_adapter(const WeightMatrix& weight, int64_t rows) {
  const int64_t rank = run().lora_rank;
  const MathFormat format = run().plain_format(kernels().gpu());
  add(GemmOperator{{rows, aligned_length(rank), weight.inputs, 1, format}});
  add(GemmOperator{{rows, weight.outputs, aligned_length(rank), 1, format}});
  cost.parameters.adapters += 1.0 * rank * (weight.inputs + weight.outputs);
  const Tensor output = tensor(rows, weight.outputs);
  const MemoryTraffic scale = software().fused_elementwise ? MemoryTraffic() : rewrites(output);
  add(MemoryBoundOperator{
      .forward = scale + reads(output) + rewrites(output), .backward = scale, .saves = {tensor(rows, rank)}});
  add(operators::fan_out(tensor(rows, weight.inputs), /*readers=*/2));
}

// A tensor that is about to be gathered is cast first, so each rank casts only its own tokens. Before Blackwell, 8-bit
// GEMMs read only one layout, so all that was gathered is then transposed for the weight's gradient.
void TransformerBuilder::add_casts(const WeightMatrix& weight, int64_t rows) {
  using enum WeightMatrix::Parallel;
  add(operators::quantize(tensor(weight.parallel == kColumn ? local_tokens_ : rows, weight.inputs),
                          tensor(weight.parallel == kRow ? local_tokens_ : rows, weight.outputs)));
  if (weight.parallel == kDuplicated || rows <= local_tokens_ || kernels().gpu().architecture == "blackwell") return;
  const Tensor gathered = tensor(rows, weight.parallel == kColumn ? weight.inputs : weight.outputs).narrowed();
  add(MemoryBoundOperator{.backward = rewrites(gathered)});
}

GemmTimes TransformerBuilder::add_linear(const WeightMatrix& weight, int64_t rows) {
  using enum WeightMatrix::Parallel;
  // To overlap its own collective, a GEMM is cut into pieces, which run less well.
  const bool is_cut_up = run().pipelines_tensor_collectives() && weight.parallel != kDuplicated;
  const double slowdown = is_cut_up ? kernels().constants().number("software.overlapped_gemm_slowdown") : 1;
  cost.parameters.dense += weight.size();
  if (is_quantized()) add_casts(weight, rows);
  if (run().lora_rank > 0) add_adapter(weight, rows);
  return add_weight_gemms({{rows, weight.outputs, weight.inputs, 1, run().layer_format(kernels().gpu())}, slowdown});
}

GemmTimes TransformerBuilder::add_grouped_linear(const WeightMatrix& weight, int64_t rows, int64_t experts) {
  precondition(experts > 0, "a grouped GEMM has an expert");
  cost.parameters.expert += weight.size() * experts;
  if (is_quantized()) {
    add(operators::quantize(tensor(rows * experts, weight.inputs), tensor(rows * experts, weight.outputs)));
  }
  Gemm shape{rows, weight.outputs, weight.inputs, experts, run().layer_format(kernels().gpu())};
  if (run().weight_bytes() > run().element_bytes() && software().grouped_experts) {
    // Autocast does not know PyTorch's grouped GEMM, which then runs and saves in 32 bits, without tensor cores.
    shape.format = MathFormat::kFp32;
    save(tensor(rows * experts, weight.inputs + weight.outputs));
  }
  return add_weight_gemms({.forward = shape, .is_grouped = true});
}

// What is gathered for GEMMs in 8 or 4 bits is cast first, and travels so. Scales for blocks run along the dimension
// that is summed over, so the two GEMMs of a backward pass then each need a copy. The output layer and the embedding
// stay in 16 bits, and give no `gemms`.
Tensor TransformerBuilder::gathered_operand(int64_t rows, const GemmTimes& gemms, bool feeds_two_gemms) const {
  const Tensor plain = tensor(rows, model_.hidden);
  if (!is_quantized() || gemms.forward == Duration()) return plain;
  const int copies = feeds_two_gemms && run().precision != Precision::kFp8 ? 2 : 1;
  return {plain.elements * copies, bytes_per_element(run().layer_format(kernels().gpu()))};
}

void TransformerBuilder::add_tensor_collective(PassCost& pass, Op op, Tensor whole, Duration overlap_window) const {
  if (layout().tp == 1) return;
  const Call call{op, whole_bytes(whole.bytes())};
  pass.add_collective({.group = ProcessGroup::kTensor, .call = call, .overlapped = overlap_window > Duration()});
  if (overlap_window > Duration() && run().pipelines_tensor_collectives()) {
    // These bypass NCCL and hold no SMs, but they read and write the memory that the GEMM uses.
    const Duration traffic = kernels().memory_bound(2 * call.size.real() * (1 - 1.0 / layout().tp));
    pass.add_kernels(traffic, /*kernels=*/0);
    overlap_window += traffic;
  }
  pass.overlap_window(ProcessGroup::kTensor) += overlap_window;
}

// The GEMM is cut into tp pieces, and all but the rank's own overlap a transfer. What a reduce-scatter received is then
// summed in a kernel of its own.
void TransformerBuilder::add_pipelined_collective(PassCost& pass, Op op, Tensor whole, Duration gemm) const {
  if (!run().pipelines_tensor_collectives() || gemm == Duration()) {
    add_tensor_collective(pass, op, whole);
    return;
  }
  add_tensor_collective(pass, op, whole, gemm * (1 - 1.0 / layout().tp));
  if (op == Op::kReduceScatter) pass.add_kernels(kernels().memory_bound(whole.bytes() + whole.bytes() / layout().tp));
}

void TransformerBuilder::enter_tensor_parallel_region(int64_t rows, const GemmTimes& gemms) {
  const GemmTimes windows = software().overlap_tensor == TensorOverlap::kNone ? GemmTimes{} : gemms;
  const Tensor sums = tensor(rows, model_.hidden);
  if (!layout().sequence_parallel) {
    add_tensor_collective(cost.backward, Op::kAllReduce, sums, windows.weight_gradient);
    return;
  }
  add_pipelined_collective(cost.forward, Op::kAllGather, gathered_operand(rows, gemms), gemms.forward);
  if (software().saves_gathered_input) {
    save_gemm_input(tensor(rows - ceil_div(rows, layout().tp), model_.hidden));
    if (run().pipelines_tensor_collectives()) {
      add_pipelined_collective(cost.backward, Op::kReduceScatter, sums, gemms.input_gradient);
      return;
    }
  } else {
    // Only a rank's own part of the input was saved, and the weight's gradient needs it all.
    add_tensor_collective(cost.backward, Op::kAllGather, gathered_operand(rows, gemms), windows.input_gradient);
  }
  add_tensor_collective(cost.backward, Op::kReduceScatter, sums, windows.weight_gradient);
}

void TransformerBuilder::leave_tensor_parallel_region(int64_t rows, const GemmTimes& gemms) {
  const Tensor sums = tensor(rows, model_.hidden);
  if (!layout().sequence_parallel) {
    add_tensor_collective(cost.forward, Op::kAllReduce, sums);
    return;
  }
  add_pipelined_collective(cost.forward, Op::kReduceScatter, sums, gemms.forward);
  add_pipelined_collective(cost.backward, Op::kAllGather, gathered_operand(rows, gemms, /*feeds_two_gemms=*/true),
                           gemms.input_gradient);
}

GemmTimes TransformerBuilder::add_projections(const std::vector<WeightMatrix>& weights) {
  using enum WeightMatrix::Parallel;
  GemmTimes column_parallel;
  GemmTimes row_parallel;
  for (const WeightMatrix& weight : weights) {
    const GemmTimes times = add_linear(weight, weight.parallel == kDuplicated ? local_tokens() : tokens());
    if (weight.parallel == kColumn) column_parallel = times;
    if (weight.parallel == kRow) row_parallel = times;
  }
  enter_tensor_parallel_region(tokens(), column_parallel);
  leave_tensor_parallel_region(tokens(), row_parallel);
  return row_parallel;
}

}  // namespace gradwire
