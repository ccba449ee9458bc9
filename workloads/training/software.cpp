#include "workloads/training/software.h"

#include "workloads/training/run.h"

namespace gradwire {
namespace {

bool is_plain_pytorch(Framework framework) {
  return framework == Framework::kFsdp || framework == Framework::kDdp || framework == Framework::kTorchtitan ||
         framework == Framework::kTransformers;
}

// FlashAttention 2 came out in mid-2023, and reached PyTorch itself in 2024. Megatron took cuDNN's kernel in 2024.
AttentionKernel attention_kernel(Framework framework, int year) {
  if (year >= (framework == Framework::kMegatron ? 2024 : 2026)) return AttentionKernel::kFlash3;
  return year >= (is_plain_pytorch(framework) ? 2024 : 2023) ? AttentionKernel::kFlash2 : AttentionKernel::kFlash1;
}

TensorOverlap tensor_overlap(Framework framework, int year) {
  if (framework != Framework::kMegatron) return year >= 2024 ? TensorOverlap::kBackward : TensorOverlap::kNone;
  if (year >= 2024) return TensorOverlap::kFull;
  return year >= 2022 ? TensorOverlap::kBackward : TensorOverlap::kNone;
}

bool is_megatron_family(Framework framework) {
  return framework == Framework::kMegatron || framework == Framework::kMegatronDeepspeed;
}

void choose_kernels(Framework framework, int year, Software& software) {
  // DeepSpeed's large runs used Megatron's layers. Elsewhere fusion came with compilers.
  const bool has_megatron_layers = is_megatron_family(framework) || framework == Framework::kDeepspeed;
  software.attention_kernel = attention_kernel(framework, year);
  software.fused_elementwise = has_megatron_layers || (is_plain_pytorch(framework) && year >= 2025);
  software.fused_norm = software.fused_elementwise || !is_plain_pytorch(framework);
  software.fused_accumulation = framework == Framework::kMegatron && year >= 2022;
  software.fused_loss = framework == Framework::kFsdp ? year >= 2023 : year >= 2025 && framework != Framework::kOther;
  software.fused_optimizer = has_megatron_layers || year >= 2024;
  // PyTorch's own checkpoints: per operator when selective, and not re-entrant from version 2.1.
  software.selective_gemms = !has_megatron_layers;
  software.recompute_stops_early = is_plain_pytorch(framework) && year >= 2023;
  software.grouped_experts = year >= (framework == Framework::kTransformers ? 2026 : 2024);
  software.dropout = year <= (is_megatron_family(framework) ? 2023 : 2022);
}

void choose_transfers(Framework framework, int year, Software& software) {
  const bool megatron = framework == Framework::kMegatron;
  const bool deepspeed = framework == Framework::kDeepspeed;
  const bool hooks_gradients = (deepspeed && year >= 2022) || is_plain_pytorch(framework);
  software.overlap_gradients = hooks_gradients || (year >= 2024 && framework != Framework::kMegatronDeepspeed);
  software.overlap_parameters = software.overlap_gradients;
  software.overlap_pipeline = megatron && year >= 2024;
  software.overlap_experts = megatron && year >= 2026;
  software.dispatch_by_node = year >= 2025;
  software.fp8_dispatch = !is_megatron_family(framework);
  software.overlap_tensor = tensor_overlap(framework, year);
  // Until 2022 DeepSpeed gathered each of a layer's twelve tensors by itself.
  software.units_per_layer = deepspeed && year < 2022 ? 12 : 1;
  // PyTorch's default, DeepSpeed's 500 million elements and Megatron's 40 million.
  const bool has_deepspeed_buckets = deepspeed || framework == Framework::kMegatronDeepspeed;
  software.bucket =
      framework == Framework::kDdp ? mebibytes(25) : Bytes(has_deepspeed_buckets ? 1'000'000'000 : 160'000'000);
}

}  // namespace

Software default_software(Framework framework, int year, Precision precision, const Constants& constants) {
  Software software;
  choose_kernels(framework, year, software);
  choose_transfers(framework, year, software);
  const bool is_tuned = framework == Framework::kMegatron && year >= 2025;
  // Sums in bf16 lose small terms, so Megatron keeps them in 32 bits; its tuned recipes stopped doing so in 2025.
  software.fp32_gradients = is_megatron_family(framework) && !is_tuned && precision != Precision::kFp16;
  software.launch_time = constants.duration(is_tuned ? "software.tuned_launch_time" : "software.launch_time");
  return software;
}

double TrainingStack::gradient_bytes() const { return software.fp32_gradients ? 4 : element_bytes(); }

int TrainingStack::optimizer_moments() const { return optimizer == Optimizer::kAdam ? 2 : 1; }

MathFormat TrainingStack::layer_format(const Gpu& gpu) const {
  if (precision == Precision::kNvfp4) return MathFormat::kFp4;
  return precision >= Precision::kFp8 ? MathFormat::kFp8 : plain_format(gpu);
}

MathFormat TrainingStack::plain_format(const Gpu& gpu) const {
  if (precision == Precision::kFp16) return MathFormat::kFp16;
  if (precision != Precision::kFp32) return MathFormat::kBf16;
  return software.tf32 && gpu.peak(MathFormat::kTf32) > FlopRate() ? MathFormat::kTf32 : MathFormat::kFp32;
}

std::optional<LayoutRefusal> stack_refusal(const TrainingRun& run) {
  if (run.framework == Framework::kTransformers && run.layout.pp > 1)
    return LayoutRefusal{"pp", "transformers has no pipeline for training; use 1, or another framework"};
  return {};
}

}  // namespace gradwire
