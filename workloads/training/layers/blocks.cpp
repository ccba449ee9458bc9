#include "workloads/training/layers/builder.h"

namespace gradwire {
namespace {

// Winograd's algorithm saves multiplications for filters of 3 x 3, and is used only without tensor cores.
constexpr int64_t kWinogradWindow = 9;

double convolution_slowdown(const BlockGemm& gemm, MathFormat format, const Constants& constants) {
  if (format != MathFormat::kFp32) return constants.number("gpu.convolution_slowdown");
  return gemm.window == kWinogradWindow ? 1 / constants.number("gpu.winograd_gain") : 1.0;
}

Tensor block_input(const Block& block, const TrainingRun& run, int64_t samples) {
  if (block.gemms.empty()) return {};
  const BlockGemm& first = block.gemms.front();
  return {1.0 * (samples * first.positions) * first.inputs / first.window, run.element_bytes()};
}

LayerCost block_cost(const Block& block, const TrainingRun& run, int64_t samples, const KernelModel& kernels) {
  const MathFormat format = run.plain_format(kernels.gpu());
  LayerBuilder layer(run, kernels);
  for (const BlockGemm& gemm : block.gemms) {
    const int64_t rows = samples * gemm.positions;
    layer.add(GemmOperator{{rows, aligned_length(gemm.outputs), aligned_length(gemm.inputs), 1, format},
                           block.convolution ? convolution_slowdown(gemm, format, kernels.constants()) : 1});
    layer.cost.parameters.dense += 1.0 * gemm.inputs * gemm.outputs;
    layer.cast_weights(1.0 * gemm.inputs * gemm.outputs);

    const Tensor output = layer.tensor(rows, gemm.outputs);
    if (block.batch_norm) layer.add(operators::batch_norm(output));
    MemoryBoundOperator relu = operators::activation(output);
    relu.scratch = {output, output};  // The gradients before it and after it.
    layer.add(relu);
  }
  layer.add(operators::embedding_table_gradient({1.0 * block.table, run.gradient_bytes()}));
  layer.cost.parameters.dense += block.table;
  if (run.layout.recompute == Recompute::kFull) layer.recompute_from(block_input(block, run, samples));
  return layer.cost;
}

}  // namespace

ModelCost cost_of(const BlockList& model, const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels) {
  ModelCost cost;
  for (const Block& block : model) cost.body.push_back({block_cost(block, run, micro_batch, kernels), block.repeats});
  return cost;
}

}  // namespace gradwire
