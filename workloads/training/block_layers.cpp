#include "workloads/training/layer_writer.h"

namespace gradwire {
namespace {

int64_t padded(int64_t width) { return ceil_div(width, 8) * 8; }

Layer cost_block(const Block& block, const TrainingRun& run, int64_t samples, const KernelModel& kernels) {
  const MathFormat format = run.plain_format(kernels.gpu());
  const auto slowdown = [&](const Product& product) {
    if (!block.convolution) return 1.0;
    if (format != MathFormat::kFp32) return kernels.constants().number("gpu.convolution_slowdown");
    return product.window == 9 ? 1 / kernels.constants().number("gpu.winograd_gain") : 1.0;
  };

  LayerWriter writer(run, kernels);
  double input_bytes = 0;
  for (const Product& product : block.products) {
    const int64_t rows = samples * product.positions;
    const double output_bytes = run.element_bytes() * rows * product.outputs;
    if (input_bytes == 0) input_bytes = run.element_bytes() * rows * product.inputs / product.window;
    writer.multiply({rows, padded(product.outputs), padded(product.inputs), 1, format}, slowdown(product));
    if (block.batch_norm) {
      writer.elementwise(output_bytes, 3, 5);
      writer.keep(output_bytes);
    }
    writer.elementwise(output_bytes, 2, 3);
    writer.keep(output_bytes);
    writer.need_scratch(2 * output_bytes);
    writer.layer.parameters.dense += 1.0 * product.inputs * product.outputs;
  }
  // A table's gradient is dense, so all of it is written however few rows were used.
  if (block.table > 0) writer.elementwise(run.gradient_bytes() * block.table, 0, 1);
  writer.layer.parameters.dense += block.table;
  if (run.layout.recompute == Recompute::kFull) writer.recompute(input_bytes);
  return writer.layer;
}

}  // namespace

LayerStack cost_blocks(const TrainingRun& run, int64_t micro_batch, const KernelModel& kernels) {
  LayerStack stack;
  for (const Block& block : std::get<BlockList>(run.model)) {
    stack.body.push_back({cost_block(block, run, micro_batch, kernels), block.repeats});
  }
  return stack;
}

}  // namespace gradwire
