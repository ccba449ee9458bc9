#include "workloads/training/software.h"

#include <fmt/core.h>

#include "workloads/training/run.h"

namespace gradwire {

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

Warnings idle_stack_keys(const TrainingRun& run) {
  Warnings warnings;
  const auto warn_if = [&](bool is_idle, const char* key, const char* reason) {
    if (is_idle)
      warnings.push_back({Warning::Code::kNoEffect, fmt::format("training.{} changes nothing {}", key, reason)});
  };
  const Recompute recompute = run.layout.recompute;
  warn_if(run.recompute_layers && recompute != Recompute::kFull, "recompute_layers", "unless recompute is full");
  warn_if(run.recompute_modules && recompute != Recompute::kSelective, "recompute_modules",
          "unless recompute is selective");
  warn_if(run.software.fp8_gather && run.precision < Precision::kFp8, "software.fp8_gather", "in 16 or 32 bits");
  warn_if(run.weights != Weights::kMixed && run.precision == Precision::kFp32, "weights", "in fp32");
  return warnings;
}

}  // namespace gradwire
