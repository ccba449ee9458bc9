#include "models/gpu/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "sim/error.h"

namespace gradwire {
namespace {

struct Tile {
  int64_t rows;
  int64_t columns;

  // Products for each operand loaded.
  constexpr double reuse() const { return static_cast<double>(rows * columns) / static_cast<double>(rows + columns); }
};

constexpr std::array<Tile, 6> kTiles{{{256, 128}, {128, 256}, {128, 128}, {128, 64}, {64, 128}, {64, 64}}};
constexpr int64_t kShallowestSplit = 512;
constexpr double kAttentionTile = 128;
constexpr int kFirstHopper = 90;

// Arithmetic and memory traffic overlap well unless they take about as long as each other.
double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

}  // namespace

double bytes_per_element(MathFormat format) {
  constexpr std::array kBytes{4.0, 4.0, 2.0, 2.0, 1.0, 0.5};
  return kBytes[static_cast<size_t>(format)];
}

double KernelModel::of_architecture(const std::string& name) const {
  const std::string own = "gpu." + gpu_.architecture + "." + name;
  return constants_.number(constants_.has(own) ? own : "gpu." + name);
}

double KernelModel::sustained_flops(MathFormat format) const {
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

// The best over tile sizes and over splits of the depth, as a BLAS library would choose.
double KernelModel::tiled_seconds(const Gemm& shape) const {
  const double sm_flops = sustained_flops(shape.format) / gpu_.sms;
  const double ramp = of_architecture("tile_ramp") / bytes_per_element(shape.format);
  const double small_tile_cost = of_architecture("small_tile_cost");
  const double idle_sm_cost = of_architecture("idle_sm_cost");
  const double partial_sum_seconds = memory_seconds(8.0 * shape.m * shape.n * shape.batch);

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

Duration KernelModel::gemm(const Gemm& shape) const {
  if (gpu_.peak(shape.format) == FlopRate())
    throw InputError(gpu_.name + " cannot multiply in this number format; give the GPU that it ran on");
  const double element = bytes_per_element(shape.format);
  const double m = shape.m;
  const double n = shape.n;
  const double bytes = shape.batch * ((m + n) * shape.k * element + m * n * std::max(element, 2.0));
  double arithmetic = tiled_seconds(shape);
  // Tensor cores load rows in pieces of 16 bytes. Other lengths fall back on older kernels with narrower loads.
  const int64_t lengths = shape.n | (shape.left_is_transposed ? shape.m : shape.k);
  if (element < 4 && lengths % 8 != 0) {
    arithmetic *= constants_.number("gpu.misaligned_slowdown") * (lengths % 2 == 0 ? 1 : 2) /
                  of_architecture("older_kernel_share");
  }
  return with_latency(overlapped(arithmetic, memory_seconds(bytes)));
}

Duration KernelModel::memory_bound(double bytes) const { return with_latency(memory_seconds(bytes)); }

double KernelModel::attention_seconds(const Attention& shape, AttentionKernel kernel) const {
  double efficiency = 0;
  if (kernel == AttentionKernel::kFlash3 && gpu_.sm_version >= kFirstHopper) {
    efficiency = of_architecture("flash3_efficiency");
  } else {
    efficiency =
        constants_.number(kernel == AttentionKernel::kFlash1 ? "gpu.flash1_efficiency" : "gpu.flash2_efficiency");
    efficiency *= of_architecture("older_kernel_share");
  }
  // A causal kernel skips the tiles above the diagonal. Each row of tiles also loads its queries and stores its result.
  const double keys = (shape.causal ? (shape.keys + kAttentionTile) / 2 : shape.keys) + kAttentionTile;
  const double flops_per_score = 2.0 * (shape.key_width + shape.value_width) + constants_.number("gpu.softmax_cost");
  return flops_per_score * shape.heads * shape.queries * keys / (gpu_.peak(MathFormat::kFp16).count() * efficiency);
}

Duration KernelModel::attention_forward(const Attention& shape, AttentionKernel kernel) const {
  return with_latency(attention_seconds(shape, kernel));
}

// Five products to the forward pass's two, as the scores are computed again.
Duration KernelModel::attention_backward(const Attention& shape, AttentionKernel kernel) const {
  return with_latency(2.5 * constants_.number("gpu.attention_backward_slowdown") * attention_seconds(shape, kernel));
}

}  // namespace gradwire
