#pragma once

// Launchers of the probe's own kernels. Unless it returns a result, each only queues work on the stream.

#include <cuda_runtime_api.h>

#include <array>

#include "host/gemm_shapes.h"
#include "host/values.h"

namespace probe {

void launch_empty(cudaStream_t stream);

// Standard normal values: a GPU draws less power on zeros, and then runs faster than it would in training.
void fill_normal(void* data, Dtype dtype, int64_t elements, uint64_t seed, cudaStream_t stream);

// A matrix whose element (row, column) is at data[row * row_stride + column * column_stride].
struct Operand {
  const void* data;
  int64_t row_stride, column_stride;
};
// Adds to *wrong the number of sampled results of the last product in the batch that are not a·b.
void count_wrong_products(const GemmShape& shape, Operand a, Operand b, const void* c, unsigned long long* wrong,
                          cudaStream_t stream);

void fill_sent(char* data, int64_t elements, Call call, cudaStream_t stream);
// Adds to *wrong the number of elements that are not what the call must leave.
void count_wrong_received(const char* data, int64_t elements, Call call, unsigned long long* wrong,
                          cudaStream_t stream);

// Memory-bound kernels over tensors of `bytes` each, a multiple of kRowBytes.
enum class MemoryKernel { kCopy, kAdd, kGelu, kRmsNorm, kAdam };
constexpr int64_t kRowBytes = 8192;
void launch_memory_kernel(MemoryKernel kernel, const std::array<char*, 4>& tensors, int64_t bytes, cudaStream_t stream);

// As in NCCL's trees, one half of each block sums `buffers` buffers into one, and the other copies one into as many.
struct SplitBlocks {
  static constexpr int kMaxBuffers = 4;
  int blocks;
  int buffers;
  int64_t bytes;  // of each buffer, a multiple of 32 KiB
  bool reduces, broadcasts;

  int64_t scratch_bytes() const { return bytes * (buffers + 1) * 2 * blocks; }
};
void launch_split_blocks(const SplitBlocks& split, char* scratch, cudaStream_t stream);

// In pinned memory, shared with the kernel that holds SMs.
struct HoldSignals {
  static constexpr int kMaxSms = 32;
  volatile int release;
  volatile int holding[kMaxSms];
};
// Takes `sms` SMs wholly, until released or for at most `limit_s`. Each copies its own `bytes_per_sm` of `scratch`
// over and over, if that is not 0.
void hold_sms(int sms, HoldSignals* signals, char* scratch, int64_t bytes_per_sm, double limit_s, cudaStream_t stream);

}  // namespace probe
