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

GemmTimes TransformerBuilder::add_weight_gemms(const WeightMatrix& weight, int64_t rows, int64_t batch,
                                               double slowdown) {
  const Gemm shape{rows, weight.outputs, weight.inputs, batch, run().layer_format(kernels().gpu())};
  const GemmTimes times = add(GemmOperator{shape, slowdown});
  cost.backward.weight_gradients += times.weight_gradient;
  if (!software().fused_accumulation) accumulate_gradients(weight.size() * batch);
  if (model_.linear_biases) add(operators::bias_gradient(tensor(rows * batch, weight.outputs)));
  return times;
}

GemmTimes TransformerBuilder::add_linear(const WeightMatrix& weight, int64_t rows) {
  using enum WeightMatrix::Parallel;
  // To overlap its own collective, a GEMM is cut into pieces, which run less well.
  const bool is_cut_up = run().pipelines_tensor_collectives() && weight.parallel != kDuplicated;
  const double slowdown = is_cut_up ? kernels().constants().number("software.overlapped_gemm_slowdown") : 1;
  cost.parameters.dense += weight.size();
  if (is_quantized()) {
    // A tensor that is about to be gathered is cast first, so each rank casts only its own tokens.
    add(operators::quantize(tensor(weight.parallel == kColumn ? local_tokens_ : rows, weight.inputs),
                            tensor(weight.parallel == kRow ? local_tokens_ : rows, weight.outputs)));
  }
  return add_weight_gemms(weight, rows, 1, slowdown);
}

GemmTimes TransformerBuilder::add_grouped_linear(const WeightMatrix& weight, int64_t rows, int64_t experts) {
  precondition(experts > 0, "a grouped GEMM has an expert");
  cost.parameters.expert += weight.size() * experts;
  if (is_quantized()) {
    add(operators::quantize(tensor(rows * experts, weight.inputs), tensor(rows * experts, weight.outputs)));
  }
  // The GPU runs the group as one batch, but the host launches each further expert's kernels too.
  constexpr int kForwardGemms = 1;
  constexpr int kBackwardGemms = 2;
  const int casts = is_quantized() ? 1 : 0;
  cost.forward.launches += (experts - 1) * (kForwardGemms + casts);
  cost.backward.launches += (experts - 1) * (kBackwardGemms + casts);
  return add_weight_gemms(weight, rows, experts, /*slowdown=*/1);
}

void TransformerBuilder::add_tensor_collective(PassCost& pass, Op op, int64_t rows, Duration overlap_window) const {
  if (layout().tp == 1) return;
  const Call call{op, whole_bytes(tensor(rows, model_.hidden).bytes())};
  pass.add_collective({.group = ProcessGroup::kTensor, .call = call, .overlapped = overlap_window > Duration()});
  pass.overlap_window(ProcessGroup::kTensor) += overlap_window;
}

void TransformerBuilder::enter_tensor_parallel_region(int64_t rows, const GemmTimes& gemms) {
  const GemmTimes windows = software().overlap_tensor == TensorOverlap::kNone ? GemmTimes{} : gemms;
  if (!layout().sequence_parallel) {
    add_tensor_collective(cost.backward, Op::kAllReduce, rows, windows.weight_gradient);
    return;
  }
  add_tensor_collective(cost.forward, Op::kAllGather, rows,
                        run().pipelines_tensor_collectives() ? gemms.forward : Duration());
  // Only a rank's own part of the input was saved.
  add_tensor_collective(cost.backward, Op::kAllGather, rows, windows.input_gradient);
  add_tensor_collective(cost.backward, Op::kReduceScatter, rows, windows.weight_gradient);
}

void TransformerBuilder::leave_tensor_parallel_region(int64_t rows, const GemmTimes& gemms) {
  if (!layout().sequence_parallel) {
    add_tensor_collective(cost.forward, Op::kAllReduce, rows);
    return;
  }
  const GemmTimes windows = run().pipelines_tensor_collectives() ? gemms : GemmTimes{};
  add_tensor_collective(cost.forward, Op::kReduceScatter, rows, windows.forward);
  add_tensor_collective(cost.backward, Op::kAllGather, rows, windows.input_gradient);
}

}  // namespace gradwire
