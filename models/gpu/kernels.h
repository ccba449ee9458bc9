#pragma once

#include <string_view>

#include "models/constants.h"
#include "topologies/gpu.h"

namespace gradwire {

// `batch` multiplications of an m x k matrix and a k x n one.
struct Gemm {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t batch = 1;
  MathFormat format = MathFormat::kBf16;
  bool left_is_transposed = false;  // As in a weight's gradient: m, not k, then lies along memory.
  bool adds_to_fp32 = false;        // The result is added to a 32-bit sum, which is read and written.
};

// Generations of fused attention. The third stands for FlashAttention 3 and cuDNN, which use the matrix instructions
// of Hopper and later. A GPU runs the newest that it can in place of a newer one.
enum class AttentionKernel { kFlash1, kFlash2, kFlash3 };

AttentionKernel newest_attention_kernel(const Gpu& gpu);
inline bool has_fused_attention(const Gpu& gpu) { return gpu.architecture != "volta"; }

struct AttentionShape {
  int64_t heads = 1;  // Over all sequences.
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t key_width = 128;
  int64_t value_width = 128;
  bool causal = true;
  int64_t window = 0;    // The most keys that a query sees; 0 for no limit.
  bool dropout = false;  // Of the probabilities.
};

double bytes_per_element(MathFormat format);

// Tensor cores load 16-bit rows in pieces of 16 bytes, so libraries pad a GEMM's lengths to so many elements.
inline constexpr int64_t kGemmAlignment = 8;
constexpr int64_t aligned_length(int64_t length) { return ceil_div(length, kGemmAlignment) * kGemmAlignment; }

// A GPU holds its top clock for some tens of milliseconds, and then slows until it draws no more than its power limit.
// A training step lies between the two: its other kernels draw less than its GEMMs.
enum class Load { kBurst, kSustained, kTraining };

// Whether the kernels' constants rest on timings of this GPU, or of one with the same chip and power limit.
bool has_measured_kernels(const Gpu& gpu, const Constants& constants);

// How long one GPU takes over a kernel, from its shape.
class KernelModel {
 public:
  KernelModel(const Gpu& gpu, const Constants& constants, Load load = Load::kSustained);

  Duration gemm(const Gemm& shape) const;
  // `batch` experts, with a library call each on several streams. One kernel for all of them is a gemm().
  Duration grouped_gemm(const Gemm& shape) const;
  // A kernel that does little with each byte it reads or writes.
  Duration memory_bound(double bytes) const;
  // The least time of one that works out an address for each element, as casts and broadcasts do in eager PyTorch.
  Duration index_bound(double elements) const;
  Duration attention_forward(const AttentionShape& shape, AttentionKernel kernel) const;
  Duration attention_backward(const AttentionShape& shape, AttentionKernel kernel) const;

  const Gpu& gpu() const { return gpu_; }
  Load load() const { return load_; }
  const Constants& constants() const { return constants_; }
  // The constant gpu.ARCHITECTURE.NAME, or gpu.NAME if the architecture has none of its own.
  double of_architecture(std::string_view name) const;

 private:
  double attention_efficiency(AttentionKernel kernel) const;
  double gemm_flops(MathFormat format) const;
  double gemm_seconds(const Gemm& shape) const;
  double memory_seconds(double bytes) const;
  double tiled_seconds(const Gemm& shape) const;
  double misalignment_slowdown(const Gemm& shape) const;
  double attention_seconds(const AttentionShape& shape, AttentionKernel kernel) const;
  Duration with_latency(double busy_seconds) const;

  const Gpu& gpu_;
  const Constants& constants_;
  Load load_;
  double speed_;           // Of its tensor cores, as a share of their peak, over the architecture's.
  double gemm_speed_ = 1;  // The same under this load.
};

}  // namespace gradwire
