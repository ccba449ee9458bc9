#pragma once

#include <string>

#include "models/constants.h"
#include "topologies/gpu.h"

namespace gradwire {

// `batch` products of an m x k matrix and a k x n one.
struct Gemm {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t batch = 1;
  MathFormat format = MathFormat::kBf16;
  bool left_is_transposed = false;  // As in a weight's gradient: m, not k, then lies along memory.
};

// Generations of fused attention. The third stands for FlashAttention 3 and cuDNN, which use the matrix instructions
// of Hopper and later; on earlier GPUs it is the second.
enum class AttentionKernel { kFlash1, kFlash2, kFlash3 };

struct Attention {
  int64_t heads = 1;  // Over all sequences.
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t key_width = 128;
  int64_t value_width = 128;
  bool causal = true;
};

double bytes_per_element(MathFormat format);

// How long one GPU takes over a kernel, from its shape. docs/training.md has the equations.
class KernelModel {
 public:
  KernelModel(const Gpu& gpu, const Constants& constants) : gpu_(gpu), constants_(constants) {}

  Duration gemm(const Gemm& shape) const;
  // A kernel that does little with each byte it reads or writes.
  Duration memory_bound(double bytes) const;
  Duration attention_forward(const Attention& shape, AttentionKernel kernel) const;
  Duration attention_backward(const Attention& shape, AttentionKernel kernel) const;

  const Gpu& gpu() const { return gpu_; }
  const Constants& constants() const { return constants_; }
  // The constant gpu.ARCHITECTURE.NAME, or gpu.NAME if the architecture has none of its own.
  double of_architecture(const std::string& name) const;

 private:
  double sustained_flops(MathFormat format) const;
  double memory_seconds(double bytes) const;
  double tiled_seconds(const Gemm& shape) const;
  double attention_seconds(const Attention& shape, AttentionKernel kernel) const;
  Duration with_latency(double busy_seconds) const;

  const Gpu& gpu_;
  const Constants& constants_;
};

}  // namespace gradwire
