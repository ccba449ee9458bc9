#pragma once

#include <cublasLt.h>

#include <array>

#include "gpu/handles.h"
#include "gpu/kernels.h"

namespace probe {

// Four large tensors of random values, from which each call takes the next slice so that it finds nothing in cache.
class Pools {
 public:
  explicit Pools(int64_t bytes_each);

  int64_t bytes_each() const { return bytes_each_; }
  void fill(Dtype dtype, cudaStream_t stream);
  char* slice(int pool, int64_t bytes, int call) const;

 private:
  int64_t bytes_each_;
  std::array<DeviceMemory, 4> pools_;
};

// cuBLASLt with the workspace that PyTorch gives it on Hopper.
struct Blas {
  static constexpr size_t kWorkspaceBytes = 32 << 20;
  Blas();

  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  DeviceMemory workspace;
};

// One shape, on the kernel that cuBLASLt ranks first for it, as a framework would run it.
class Gemm {
 public:
  Gemm(GemmShape shape, const Blas& blas, const Pools& pools, cudaStream_t stream);

  // False if the GPU lacks the type or the pools are too small.
  bool runnable() const { return runnable_; }
  void launch(int call) const;
  // Throws unless a sample of the result is right.
  void verify() const;

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  Layout layout(bool is_output, int64_t rows, int64_t columns, bool transposed) const;
  char* slice(int operand, int call) const { return pools_.slice(operand, bytes_[operand], call); }

  GemmShape shape_;
  const Blas& blas_;
  const Pools& pools_;
  cudaStream_t stream_;
  bool a_transposed_, b_transposed_;
  std::array<int64_t, 3> bytes_;
  Layout a_, b_, c_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  cublasLtMatmulHeuristicResult_t choice_{};
  bool runnable_ = false;
};

std::string describe(const GemmShape& shape);

}  // namespace probe
