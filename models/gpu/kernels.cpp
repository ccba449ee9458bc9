#include "models/gpu/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "sim/error.h"

namespace gradwire {
namespace {

struct Tile {
  int64_t rows;
  int64_t columns;

  // A step along k loads rows + columns operands for rows x columns multiplications.
  constexpr double reuse() const { return static_cast<double>(rows * columns) / static_cast<double>(rows + columns); }
};

constexpr std::array<Tile, 6> kTiles{{{256, 128}, {128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64}}};
constexpr int64_t kShallowestSplit = 512;  // Of k, for split-K.
constexpr double kAttentionTile = 128;
constexpr int kFirstHopper = 90;  // Its SM version.

// A roofline with a rounded corner, (a^3 + b^3)^(1/3). Arithmetic and memory traffic overlap well unless they take
// about as long as each other, where this gives 1.26 times either. The power is a choice, not a law.
double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

// The keys that a query sees on average. Under a causal mask and a window of w in s keys, the first w queries see w/2
// and the others w, which makes w (1 - w/2s).
double mean_keys(const AttentionShape& shape) {
  const double window = shape.window > 0 ? std::min(shape.window, shape.keys) : shape.keys;
  return shape.causal ? window * (1 - window / (2.0 * shape.keys)) : window;
}

}  // namespace

double bytes_per_element(MathFormat format) {
  constexpr std::array kBytes{4.0, 4.0, 2.0, 2.0, 1.0, 0.5};
  return kBytes[static_cast<size_t>(format)];
}

bool has_measured_kernels(const Gpu& gpu, const Constants& constants) {
  return gpu.is_preset && constants.has("gpu." + gpu.name + ".speed");
}

double KernelModel::of_architecture(std::string_view name) const {
  // A layout search comes here millions of times, so one string serves for both names.
  constexpr std::string_view kPrefix = "gpu.";
  std::string key;
  key.reserve(kPrefix.size() + gpu_.architecture.size() + 1 + name.size());
  key.append(kPrefix).append(gpu_.architecture).append(".").append(name);
  if (!constants_.has(key)) key.erase(kPrefix.size(), gpu_.architecture.size() + 1);
  return constants_.number(key);
}

double KernelModel::gemm_flops(MathFormat format) const {
  const double peak = gpu_.peak(format).count();
  if (format == MathFormat::kFp32) return peak * of_architecture("fp32_efficiency");
  const double rate = peak * of_architecture("gemm_efficiency");
  if (format == MathFormat::kTf32) return rate * constants_.number("gpu.tf32_efficiency");
  if (format == MathFormat::kFp8) return rate * of_architecture("fp8_efficiency");
  if (format == MathFormat::kFp4) return rate * constants_.number("gpu.fp4_efficiency");
  return rate;
}

double KernelModel::memory_seconds(double bytes) const {
  return bytes / (gpu_.memory_rate.count() * constants_.number("gpu.memory_efficiency"));
}

Duration KernelModel::with_latency(double busy_seconds) const {
  return seconds(busy_seconds) + constants_.duration("gpu.kernel_latency");
}

// The result is cut into tiles, and k into s splits. An SM works on one split of one tile at a time, so
//   waves      = tiles x s / SMs, and at least 1
//   tile FLOPs = 2 x rows x columns x (k / s + ramp)
//   time       = waves x tile FLOPs x slowdown / an SM's rate + (s - 1) x the time to add a partial result.
// The ramp is the depth that filling and draining a tile's pipeline is worth. A last wave that leaves SMs idle costs
// between its share and a whole wave, by idle_sm_cost. A smaller tile loads more for each FLOP, which slows it in
// proportion. The best tile and s are taken, as a BLAS library would choose them.
double KernelModel::tiled_seconds(const Gemm& shape) const {
  const double sm_flops = gemm_flops(shape.format) / gpu_.sms;
  const double ramp = of_architecture("tile_ramp") / bytes_per_element(shape.format);
  const double small_tile_cost = of_architecture("small_tile_cost");
  const double idle_sm_cost = of_architecture("idle_sm_cost");
  constexpr double kPartialSumBytes = 2 * sizeof(float);  // Written, and read again.
  const double partial_sum_seconds = memory_seconds(kPartialSumBytes * shape.m * shape.n * shape.batch);

  double best = kUnlimited;
  for (const Tile& tile : kTiles) {
    const double tiles = 1.0 * ceil_div(shape.m, tile.rows) * ceil_div(shape.n, tile.columns) * shape.batch;
    const double slowdown = 1 + small_tile_cost * (kTiles[0].reuse() / tile.reuse() - 1);
    for (int64_t splits = 1; splits == 1 || shape.k / splits >= kShallowestSplit; splits *= 2) {
      const double full_waves = tiles * splits / gpu_.sms;
      const double waves = std::max(1.0, std::lerp(full_waves, std::ceil(full_waves), idle_sm_cost));
      const double tile_flops = 2.0 * tile.rows * tile.columns * (ceil_div(shape.k, splits) + ramp);
      best = std::min(best, waves * tile_flops * slowdown / sm_flops + (splits - 1) * partial_sum_seconds);
    }
  }
  return best;
}

// Rows that are not aligned fall back on older kernels with narrower loads, which odd lengths halve again.
double KernelModel::misalignment_slowdown(const Gemm& shape) const {
  const int64_t left_row = shape.left_is_transposed ? shape.m : shape.k;
  const auto rows_are_multiples_of = [&](int64_t unit) { return shape.n % unit == 0 && left_row % unit == 0; };
  if (bytes_per_element(shape.format) >= sizeof(float) || rows_are_multiples_of(kGemmAlignment)) return 1;
  return constants_.number("gpu.misaligned_slowdown") * (rows_are_multiples_of(2) ? 1 : 2) /
         of_architecture("older_kernel_share");
}

double KernelModel::gemm_seconds(const Gemm& shape) const {
  precondition(shape.m > 0 && shape.n > 0 && shape.k > 0 && shape.batch > 0, "a GEMM is not empty");
  if (gpu_.peak(shape.format) == FlopRate())
    throw InputError(gpu_.name + " cannot multiply in this number format; give the GPU that it ran on");
  // Both operands are read once and the result is written once, in 16 bits at least.
  const double operand_bytes = bytes_per_element(shape.format);
  const double result_bytes =
      shape.adds_to_fp32 ? 2 * sizeof(float) : std::max(operand_bytes, bytes_per_element(MathFormat::kBf16));
  const double m = shape.m;
  const double n = shape.n;
  const double bytes = shape.batch * ((m + n) * shape.k * operand_bytes + m * n * result_bytes);
  return overlapped(tiled_seconds(shape) * misalignment_slowdown(shape), memory_seconds(bytes));
}

Duration KernelModel::gemm(const Gemm& shape) const { return with_latency(gemm_seconds(shape)); }

Duration KernelModel::grouped_gemm(const Gemm& shape) const { return with_latency(gemm_seconds(shape)); }

Duration KernelModel::memory_bound(double bytes) const {
  precondition(bytes >= 0, "a kernel moves zero bytes or more");
  return with_latency(memory_seconds(bytes));
}

double KernelModel::attention_seconds(const AttentionShape& shape, AttentionKernel kernel) const {
  precondition(shape.heads > 0 && shape.queries > 0 && shape.keys > 0, "attention has heads, queries and keys");
  double efficiency = 0;
  if (kernel == AttentionKernel::kFlash3 && gpu_.sm_version >= kFirstHopper) {
    efficiency = of_architecture("flash3_efficiency");
  } else {
    efficiency =
        constants_.number(kernel == AttentionKernel::kFlash1 ? "gpu.flash1_efficiency" : "gpu.flash2_efficiency");
    efficiency *= of_architecture("older_kernel_share");
  }
  // A causal kernel skips the tiles above the diagonal: half of the one on it is wasted.
  // Loading a row's queries and storing its result is worth one tile more.
  const double keys = mean_keys(shape) + (shape.causal ? kAttentionTile / 2 : 0) + kAttentionTile;
  // A score is a dot product with a key, and then weighs a value.
  const double flops_per_score = 2.0 * (shape.key_width + shape.value_width) + constants_.number("gpu.softmax_cost");
  return flops_per_score * shape.heads * shape.queries * keys / (gpu_.peak(MathFormat::kFp16).count() * efficiency);
}

Duration KernelModel::attention_forward(const AttentionShape& shape, AttentionKernel kernel) const {
  return with_latency(attention_seconds(shape, kernel));
}

// The forward pass has two GEMMs, QK and PV. The backward pass has two for the gradients of each, and QK again.
Duration KernelModel::attention_backward(const AttentionShape& shape, AttentionKernel kernel) const {
  constexpr double kGemmRatio = 5.0 / 2;
  return with_latency(kGemmRatio * constants_.number("gpu.attention_backward_slowdown") *
                      attention_seconds(shape, kernel));
}

}  // namespace gradwire
