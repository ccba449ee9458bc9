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

// A roofline with a rounded corner, (a^3 + b^3)^(1/3). Arithmetic and memory traffic overlap well unless they take
// about as long as each other, where this gives 1.26 times either. The power is a choice, not a law.
double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

std::string own_constant(const Gpu& gpu, std::string_view name) { return "gpu." + gpu.name + "." + std::string(name); }

// What sets a GPU apart from its architecture, or 1 if nothing does.
double own_factor(const Gpu& gpu, std::string_view name, const Constants& constants) {
  const std::string own = own_constant(gpu, name);
  return constants.has(own) ? constants.number(own) : 1;
}

// At its limit a GPU draws f V^2, and the voltage V falls with the clock f. So the clock is some power of the watts.
double power_cap_speed(const Gpu& gpu, const Constants& constants) {
  if (gpu.watts >= gpu.rated_watts) return 1;
  return std::pow(gpu.watts / gpu.rated_watts, constants.number("gpu.power_exponent"));
}

// Half the bits double the work that the same watts and the same operand traffic can feed. Blackwell Ultra's peak is
// higher than that, and little of the surplus shows. A GeForce's only seems so, as its FP8 is held back.
double usable_fp4_share(const Gpu& gpu, const Constants& constants) {
  if (gpu.architecture != "blackwell") return 1;
  const double fed = 2 * gpu.peak(MathFormat::kFp8).count() / gpu.peak(MathFormat::kFp4).count();
  return fed > 0 && fed < 1 ? std::lerp(fed, 1.0, constants.number("gpu.fp4_surplus_share")) : 1;
}

double most_keys(const AttentionShape& shape) {
  return shape.window > 0 ? std::min(shape.window, shape.keys) : shape.keys;
}

// The keys that a query sees on average. Under a causal mask and a window of w in s keys, the first w queries see w/2
// and the others w, which makes w (1 - w/2s).
double mean_keys(const AttentionShape& shape) {
  const double window = most_keys(shape);
  return shape.causal ? window * (1 - window / (2.0 * shape.keys)) : window;
}

}  // namespace

double bytes_per_element(MathFormat format) {
  constexpr std::array kBytes{4.0, 4.0, 2.0, 2.0, 1.0, 0.5};
  return kBytes[static_cast<size_t>(format)];
}

AttentionKernel newest_attention_kernel(const Gpu& gpu) {
  const std::string_view architecture = gpu.architecture;
  if (architecture == "hopper" || architecture == "blackwell") return AttentionKernel::kFlash3;
  return architecture == "ampere" || architecture == "ada" ? AttentionKernel::kFlash2 : AttentionKernel::kFlash1;
}

bool has_measured_kernels(const Gpu& gpu, const Constants& constants) {
  const Constant* speed = constants.find(own_constant(gpu, "speed"));
  return gpu.is_preset && gpu.watts >= gpu.rated_watts && speed != nullptr && speed->status != "assumed";
}

KernelModel::KernelModel(const Gpu& gpu, const Constants& constants, Load load)
    : gpu_(gpu), constants_(constants), load_(load), speed_(power_cap_speed(gpu, constants)) {
  speed_ *= own_factor(gpu, "speed", constants);
  if (load == Load::kBurst) gemm_speed_ = of_architecture("burst_speedup");
  if (load == Load::kTraining)
    gemm_speed_ = of_architecture("speed_in_training") * own_factor(gpu, "speedup_in_training", constants);
  gemm_speed_ *= speed_;
}

double KernelModel::of_architecture(std::string_view name) const {
  return constants_.number(constants_.name_for("gpu", gpu_.architecture, name));
}

// A GPU with power to spare, such as the H20, reaches its peak under any load.
double KernelModel::gemm_flops(MathFormat format) const {
  const double peak = gpu_.peak(format).count();
  if (format == MathFormat::kFp32) return peak * of_architecture("fp32_efficiency") * power_cap_speed(gpu_, constants_);
  double efficiency = of_architecture("gemm_efficiency") * gemm_speed_;
  if (format == MathFormat::kTf32) efficiency *= constants_.number("gpu.tf32_efficiency");
  if (format == MathFormat::kFp8) efficiency *= of_architecture("fp8_efficiency");
  if (format == MathFormat::kFp4) {
    efficiency *= constants_.number("gpu.fp4_efficiency") * usable_fp4_share(gpu_, constants_);
    if (load_ == Load::kTraining) efficiency *= constants_.number("gpu.fp4_speedup_in_training");
  }
  return peak * std::min(efficiency, 1.0);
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

Duration KernelModel::grouped_gemm(const Gemm& shape) const {
  return gemm(shape) + constants_.duration("gpu.grouped_gemm_latency") * (shape.batch - 1);
}

Duration KernelModel::memory_bound(double bytes) const {
  precondition(bytes >= 0, "a kernel moves zero bytes or more");
  return with_latency(memory_seconds(bytes));
}

Duration KernelModel::index_bound(double elements) const {
  return seconds(elements / (gpu_.sms * 1e9 * constants_.number("gpu.indexing_rate")));
}

double KernelModel::attention_efficiency(AttentionKernel kernel) const {
  kernel = std::min(kernel, newest_attention_kernel(gpu_));
  if (kernel == AttentionKernel::kFlash3)
    return of_architecture("flash3_efficiency") * speed_ * own_factor(gpu_, "flash3_speedup", constants_);
  return constants_.number(kernel == AttentionKernel::kFlash1 ? "gpu.flash1_efficiency" : "gpu.flash2_efficiency") *
         of_architecture("older_kernel_share") * speed_;
}

// An SM takes a tile of queries through the keys that they see. Under a causal mask it skips the tiles above the
// diagonal, and wastes half of the one on it. Loading the queries and storing the result are worth a ramp of more keys.
// The SMs end unevenly, and idle for half of the longest row on average.
double KernelModel::attention_seconds(const AttentionShape& shape, AttentionKernel kernel) const {
  precondition(shape.heads > 0 && shape.queries > 0 && shape.keys > 0, "attention has heads, queries and keys");
  const double keys =
      mean_keys(shape) + (shape.causal ? kAttentionTile / 2 : 0) + constants_.number("gpu.attention_ramp");
  const double scores = keys * shape.heads * shape.queries + gpu_.sms * kAttentionTile * most_keys(shape) / 2;
  // A score is a dot product with a key, and then weighs a value. Drawing its dropout costs as much as its exponential.
  const double products = 2.0 * (shape.key_width + shape.value_width);
  const double softmax = of_architecture("softmax_cost");
  // Exponentials did not speed up with tensor cores, so narrow heads lose more on later GPUs. The efficiencies are
  // scaled so that heads of 128 lose the same on all.
  constexpr double kUsualProducts = 4 * 128;
  const double scale = (kUsualProducts + constants_.number("gpu.softmax_cost")) / (kUsualProducts + softmax);
  const double work = (products + softmax * (shape.dropout ? 2 : 1)) * scale;
  const double flops = std::max(products, work / attention_efficiency(kernel));
  return scores * flops / gpu_.peak(MathFormat::kFp16).count();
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
