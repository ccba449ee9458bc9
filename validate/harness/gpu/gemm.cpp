#include "gpu/gemm.h"

#include <algorithm>

namespace probe {
namespace {

void check(cublasStatus_t status, const std::string& what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error("cuBLAS failed to " + what + ": " + cublasLtGetStatusString(status));
}

cudaDataType_t cuda_type(Dtype dtype, bool is_output) {
  switch (dtype) {
    case Dtype::kBf16: return CUDA_R_16BF;
    case Dtype::kFp16: return CUDA_R_16F;
    case Dtype::kFp8: return is_output ? CUDA_R_16BF : CUDA_R_8F_E4M3;
    default: return CUDA_R_32F;
  }
}

}  // namespace

Pools::Pools(int64_t bytes_each) : bytes_each_(bytes_each) {
  for (DeviceMemory& pool : pools_) pool = device_memory(bytes_each);
}

void Pools::fill(Dtype dtype, cudaStream_t stream) {
  uint64_t seed = 0;
  for (DeviceMemory& pool : pools_) fill_normal(pool.get(), dtype, bytes_each_ / input_bytes(dtype), seed++, stream);
}

char* Pools::slice(int pool, int64_t bytes, int call) const {
  constexpr int64_t kAlignment = 512;
  const int64_t stride = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return pools_[pool].get() + call % (bytes_each_ / stride) * stride;
}

Blas::Blas() : workspace(device_memory(kWorkspaceBytes)) {
  cublasLtHandle_t created = nullptr;
  check(cublasLtCreate(&created), "start");
  handle.reset(created);
}

// cuBLAS is column-major, so it is asked for Cᵀ = Bᵀ·Aᵀ: our B is its first operand. For fp8 it offers only the
// forward layout, and frameworks transpose their tensors to suit.
Gemm::Gemm(GemmShape shape, const Blas& blas, const Pools& pools, cudaStream_t stream)
    : shape_(std::move(shape)),
      blas_(blas),
      pools_(pools),
      stream_(stream),
      a_transposed_(shape_.pass == Pass::kWgrad && shape_.dtype != Dtype::kFp8),
      b_transposed_(shape_.pass == Pass::kForward || shape_.dtype == Dtype::kFp8),
      bytes_{shape_.batch * shape_.m * shape_.k * input_bytes(shape_.dtype),
             shape_.batch * shape_.k * shape_.n * input_bytes(shape_.dtype),
             shape_.batch * shape_.m * shape_.n * output_bytes(shape_.dtype)},
      a_(layout(false, shape_.m, shape_.k, a_transposed_)),
      b_(layout(false, shape_.k, shape_.n, b_transposed_)),
      c_(layout(true, shape_.m, shape_.n, false)) {
  cublasLtMatmulDesc_t product = nullptr;
  const auto arithmetic = shape_.dtype == Dtype::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  check(cublasLtMatmulDescCreate(&product, arithmetic, CUDA_R_32F), "describe a product");
  product_.reset(product);
  for (const auto& [attribute, transposed] :
       {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, b_transposed_}, {CUBLASLT_MATMUL_DESC_TRANSB, a_transposed_}}) {
    const cublasOperation_t operation = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(cublasLtMatmulDescSetAttribute(product, attribute, &operation, sizeof operation), "describe a product");
  }

  cublasLtMatmulPreference_t limits = nullptr;
  check(cublasLtMatmulPreferenceCreate(&limits), "set a workspace");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(limits);
  check(cublasLtMatmulPreferenceSetAttribute(limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &Blas::kWorkspaceBytes,
                                             sizeof Blas::kWorkspaceBytes),
        "set a workspace");
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(blas.handle.get(), product, b_.get(), a_.get(), c_.get(),
                                                               c_.get(), limits, 1, &choice_, &found);
  runnable_ = status == CUBLAS_STATUS_SUCCESS && found > 0 &&
              *std::max_element(bytes_.begin(), bytes_.end()) <= pools.bytes_each();
}

Gemm::Layout Gemm::layout(bool is_output, int64_t rows, int64_t columns, bool transposed) const {
  if (transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t matrix = nullptr;
  check(cublasLtMatrixLayoutCreate(&matrix, cuda_type(shape_.dtype, is_output), columns, rows, columns),
        "describe a matrix");
  Layout owner(matrix);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(matrix, attribute, &value, sizeof value), "describe a batch");
  };
  if (shape_.batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(shape_.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return owner;
}

void Gemm::launch(int call) const {
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(blas_.handle.get(), product_.get(), &one, slice(1, call), b_.get(), slice(0, call), a_.get(),
                       &zero, slice(2, call), c_.get(), slice(2, call), c_.get(), &choice_.algo, blas_.workspace.get(),
                       Blas::kWorkspaceBytes, stream_),
        "multiply");
}

void Gemm::verify() const {
  const auto operand = [](const void* data, int64_t rows, int64_t columns, bool transposed) {
    return transposed ? Operand{data, 1, rows} : Operand{data, columns, 1};
  };
  const Counter wrong;
  launch(0);
  count_wrong_products(shape_, operand(slice(0, 0), shape_.m, shape_.k, a_transposed_),
                       operand(slice(1, 0), shape_.k, shape_.n, b_transposed_), slice(2, 0), wrong.zeroed(stream_),
                       stream_);
  if (wrong.read(stream_) != 0) throw std::runtime_error("the GPU computed wrong values for " + describe(shape_));
}

std::string describe(const GemmShape& shape) {
  return std::string(name(shape.dtype)) + ' ' + name(shape.pass) + " GEMM " + std::to_string(shape.m) + 'x' +
         std::to_string(shape.n) + 'x' + std::to_string(shape.k);
}

}  // namespace probe
