#include "io/import/kernel_times.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

constexpr Range kKernelLength{1, 1 << 24};

enum class KernelKind { kGemm, kGroupedGemm, kAttention };

Gemm read_timed_gemm(Fields& line) {
  constexpr std::array kFormats{MathFormat::kFp16, MathFormat::kBf16, MathFormat::kFp8, MathFormat::kFp8,
                                MathFormat::kFp4};
  return {.m = line.integer("m", kKernelLength),
          .n = line.integer("n", kKernelLength),
          .k = line.integer("k", kKernelLength),
          .batch = line.integer("groups", kKernelLength, 1),
          .format = kFormats.at(line.choice<size_t>("dtype", {"fp16", "bf16", "fp8", "fp8_block", "nvfp4"})),
          .left_is_transposed = line.text("pass", "fwd") == "wgrad",
          .adds_to_fp32 = line.boolean("accumulate", false)};
}

Case::Attention read_timed_attention(Fields& line) {
  const int64_t tokens = line.integer("seq", kKernelLength);
  const int64_t width = line.integer("head_dim", kKernelLength);
  const std::string kernel = line.text("kernel", "");
  return {{.heads = line.integer("batch", kKernelLength, 1) * line.integer("heads", kKernelLength),
           .queries = tokens,
           .keys = tokens,
           .key_width = width,
           .value_width = line.integer("v_head_dim", kKernelLength, width),
           .causal = line.boolean("causal", true),
           .window = line.integer("window", {0, 1 << 24}, 0)},
          kernel == "flash_attn" || kernel == "flash_attn_fa2" ? AttentionKernel::kFlash2 : AttentionKernel::kFlash3,
          line.text("pass", "fwd") == "bwd"};
}

Case::Kernel read_timed_kernel(Fields& line) {
  const auto kind = line.choice<KernelKind>("kind", {"gemm", "grouped_gemm", "attention"});
  if (kind == KernelKind::kAttention) return read_timed_attention(line);
  const Gemm shape = read_timed_gemm(line);
  // Block-scaled FP8 comes from DeepGEMM, which runs all groups as one batched kernel.
  if (kind == KernelKind::kGroupedGemm && line.text("dtype") != "fp8_block") return Case::GroupedGemm{shape};
  return line.boolean("includes_cast", false) ? Case::Kernel(Case::CastGemm{shape}) : shape;
}

}  // namespace

void add_kernel_time(Fields& line, std::vector<Case>& cases) {
  // A source is written as repository@commit:path.
  std::string source = line.text("source", "all");
  source = source.substr(0, source.find('@'));
  const std::string gpu = line.text("gpu");
  const std::string id = fmt::format("{} {} {} {}", source, gpu, line.text("dtype"), line.text("kind"));
  const auto load = line.choice<Load>("load", {"burst", "sustained"}, Load::kSustained);
  if (cases.empty() || cases.back().id != id || cases.back().load != load) {
    const Json scenario{{"cluster", {{"node", {{"gpu", gpu}}}}}};
    cases.push_back({.id = id,
                     .kind = CaseKind::kKernels,
                     .source = source,
                     .scenario = std::make_shared<Json>(scenario),
                     .load = load});
  }
  cases.back().kernels.push_back(read_timed_kernel(line));
  cases.back().times.push_back(line.number("time_us", {1e-3, 1e12}) * 1e-6);
}

}  // namespace gradwire
