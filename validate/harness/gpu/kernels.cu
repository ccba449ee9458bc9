#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "gpu/handles.h"
#include "gpu/kernels.h"

namespace probe {
namespace {

constexpr int kThreads = 512;

// Eight bf16 values, moved in one instruction.
struct alignas(16) Pack {
  static constexpr int kSize = 8;
  __nv_bfloat16 v[kSize];
};
static_assert(kThreads * sizeof(Pack) == kRowBytes, "a block takes one row");

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t threads, cudaStream_t stream, Arguments... arguments) {
  if (threads == 0) return;
  kernel<<<(threads + kThreads - 1) / kThreads, kThreads, 0, stream>>>(arguments...);
  check(cudaGetLastError(), "launch a kernel");
}

__global__ void empty() {}

template <class T>
__global__ void normal(T* data, int64_t elements, uint64_t seed) {
  const int64_t i = thread_index();
  if (i >= elements) return;
  const uint64_t bits = scramble(scramble(seed + 1) + i);
  const float radius = sqrtf(-2 * logf(((bits >> 40) + 1) * 0x1p-24F));  // Box–Muller
  data[i] = T(radius * cospif((bits & 0xFFFFFF) * 0x1p-23F));
}

template <class In, class Out>
__global__ void wrong_products(int64_t m, int64_t n, int64_t k, int64_t last, Operand a, Operand b, const void* c,
                               unsigned long long* wrong) {
  const int64_t row = scramble(thread_index() + 1) % m;
  const int64_t column = scramble(~thread_index()) % n;
  const In* left = static_cast<const In*>(a.data) + last * m * k + row * a.row_stride;
  const In* right = static_cast<const In*>(b.data) + last * k * n + column * b.column_stride;
  float sum = 0;
  for (int64_t i = 0; i < k; ++i) sum += float(left[i * a.column_stride]) * float(right[i * b.row_stride]);
  // Results spread by √k, so a tenth of that passes rounding and fails nearly every wrong element.
  const float error = fabsf(float(static_cast<const Out*>(c)[(last * m + row) * n + column]) - sum);
  if (!(error < 0.1F * sqrtf(k))) atomicAdd(wrong, 1);
}

// An element is the low bytes of its bit pattern, since the GPU is little-endian.
__global__ void sent(char* data, int64_t elements, Call call) {
  const int64_t i = thread_index();
  if (i >= elements) return;
  const uint64_t bits = call.datatype.bits_of(call.sent(call.rank, i));
  memcpy(data + i * call.datatype.bytes, &bits, call.datatype.bytes);
}

__global__ void wrong_received(const char* data, int64_t elements, Call call, unsigned long long* wrong) {
  const int64_t i = thread_index();
  if (i >= elements) return;
  uint64_t bits = 0;
  memcpy(&bits, data + i * call.datatype.bytes, call.datatype.bytes);
  if (bits != call.datatype.bits_of(call.expected(i))) atomicAdd(wrong, 1);
}

__global__ void copy(const uint4* x, uint4* y) { y[thread_index()] = x[thread_index()]; }

__global__ void add(const Pack* x, const Pack* y, Pack* z) {
  Pack sum = x[thread_index()];
  const Pack other = y[thread_index()];
  for (int i = 0; i < Pack::kSize; ++i) sum.v[i] = float(sum.v[i]) + float(other.v[i]);
  z[thread_index()] = sum;
}

__global__ void gelu(const Pack* x, Pack* y) {
  Pack pack = x[thread_index()];
  for (auto& element : pack.v) {
    const float v = element;
    element = __fdividef(v, 1 + __expf(-1.5957691F * (v + 0.044715F * v * v * v)));  // the tanh form
  }
  y[thread_index()] = pack;
}

__global__ void rms_norm(const Pack* x, Pack* y) {
  constexpr int kWarp = 32;
  __shared__ float warp_sums[kThreads / kWarp];
  Pack pack = x[thread_index()];
  float squares = 0;
  for (const float v : pack.v) squares += v * v;
  for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) squares += __shfl_xor_sync(~0U, squares, lanes);
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = squares;
  __syncthreads();
  squares = 0;
  for (const float sum : warp_sums) squares += sum;
  const float scale = rsqrtf(squares / (kThreads * Pack::kSize) + 1e-5F);
  for (auto& element : pack.v) element = float(element) * scale;
  y[thread_index()] = pack;
}

struct alignas(16) Floats {
  float v[4];
};

__global__ void adam(const Floats* gradient, Floats* weight, Floats* mean, Floats* variance) {
  const int64_t at = thread_index();
  const Floats g = gradient[at];
  Floats w = weight[at], m = mean[at], v = variance[at];
  for (int i = 0; i < 4; ++i) {
    m.v[i] = 0.9F * m.v[i] + 0.1F * g.v[i];
    v.v[i] = 0.95F * fabsf(v.v[i]) + 0.05F * g.v[i] * g.v[i];  // it starts from random values of either sign
    w.v[i] -= 1e-4F * m.v[i] * rsqrtf(v.v[i] + 1e-16F);
  }
  weight[at] = w;
  mean[at] = m;
  variance[at] = v;
}

// Reads kReads buffers of `packs` each, and writes their sum to the kWrites that follow.
template <int kReads, int kWrites>
__device__ void sum_and_copy(uint4* buffers, int64_t packs) {
  constexpr int kHalf = kThreads / 2;
  constexpr int kUnroll = 8;
  for (int64_t at = threadIdx.x % kHalf; at < packs; at += kHalf * kUnroll) {
    uint4 sums[kUnroll] = {};
    for (int buffer = 0; buffer < kReads; ++buffer) {
      for (int i = 0; i < kUnroll; ++i) {
        const uint4 value = __ldcv(buffers + buffer * packs + at + i * kHalf);
        sums[i] = {sums[i].x + value.x, sums[i].y + value.y, sums[i].z + value.z, sums[i].w + value.w};
      }
    }
    for (int buffer = kReads; buffer < kReads + kWrites; ++buffer) {
      for (int i = 0; i < kUnroll; ++i) buffers[buffer * packs + at + i * kHalf] = sums[i];
    }
  }
}

template <int kBuffers>
__global__ void __launch_bounds__(kThreads) split_block(SplitBlocks split, uint4* scratch) {
  const int half = threadIdx.x / (kThreads / 2);
  const int64_t packs = split.bytes / sizeof(uint4);
  uint4* own = scratch + (2 * blockIdx.x + half) * (kBuffers + 1) * packs;
  if (half == 0 && split.reduces) sum_and_copy<kBuffers, 1>(own, packs);
  if (half == 1 && split.broadcasts) sum_and_copy<1, kBuffers>(own, packs);
}

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void hold(HoldSignals* signals, uint4* scratch, int64_t packs, uint64_t limit_ns) {
  constexpr int kUnroll = 8;
  constexpr int64_t kStep = kThreads * kUnroll;
  constexpr uint64_t kPollNs = 5'000'000;  // constant reads of host memory would hold up other kernels' launches
  const uint64_t start = nanoseconds();
  if (threadIdx.x == 0) signals->holding[blockIdx.x] = 1;
  __threadfence_system();
  uint4* mine = scratch + blockIdx.x * packs + threadIdx.x;
  int64_t at = 0;
  while (!__syncthreads_or(threadIdx.x == 0 && (signals->release != 0 || nanoseconds() - start > limit_ns))) {
    for (const uint64_t polled = nanoseconds(); nanoseconds() - polled < kPollNs;) {
      if (packs == 0) continue;
      uint4 values[kUnroll];
      for (int i = 0; i < kUnroll; ++i) values[i] = mine[at + i * kThreads];
      for (int i = 0; i < kUnroll; ++i) mine[packs / 2 + at + i * kThreads] = values[i];
      at = at + kStep < packs / 2 ? at + kStep : 0;
    }
  }
  if (threadIdx.x == 0) signals->holding[blockIdx.x] = 0;
}

}  // namespace

void launch_empty(cudaStream_t stream) { launch(empty, 1, stream); }

void fill_normal(void* data, Dtype dtype, int64_t elements, uint64_t seed, cudaStream_t stream) {
  const auto fill = [&](auto zero) {
    using T = decltype(zero);
    launch(normal<T>, elements, stream, static_cast<T*>(data), elements, seed);
  };
  switch (dtype) {
    case Dtype::kBf16: return fill(__nv_bfloat16{});
    case Dtype::kFp16: return fill(__half{});
    case Dtype::kFp8: return fill(__nv_fp8_e4m3{});
    default: return fill(0.0F);
  }
}

void count_wrong_products(const GemmShape& shape, Operand a, Operand b, const void* c, unsigned long long* wrong,
                          cudaStream_t stream) {
  auto* kernel = wrong_products<float, float>;
  if (shape.dtype == Dtype::kBf16) kernel = wrong_products<__nv_bfloat16, __nv_bfloat16>;
  if (shape.dtype == Dtype::kFp16) kernel = wrong_products<__half, __half>;
  if (shape.dtype == Dtype::kFp8) kernel = wrong_products<__nv_fp8_e4m3, __nv_bfloat16>;
  launch(kernel, kThreads, stream, shape.m, shape.n, shape.k, shape.batch - 1, a, b, c, wrong);
}

void fill_sent(char* data, int64_t elements, Call call, cudaStream_t stream) {
  launch(sent, elements, stream, data, elements, call);
}

void count_wrong_received(const char* data, int64_t elements, Call call, unsigned long long* wrong,
                          cudaStream_t stream) {
  launch(wrong_received, elements, stream, data, elements, call, wrong);
}

void launch_memory_kernel(MemoryKernel kernel, const std::array<char*, 4>& tensors, int64_t bytes,
                          cudaStream_t stream) {
  const int64_t threads = bytes / sizeof(Pack);
  const auto raw = [&](int i) { return reinterpret_cast<uint4*>(tensors[i]); };
  const auto bf16 = [&](int i) { return reinterpret_cast<Pack*>(tensors[i]); };
  const auto fp32 = [&](int i) { return reinterpret_cast<Floats*>(tensors[i]); };
  switch (kernel) {
    case MemoryKernel::kCopy: return launch(copy, threads, stream, raw(0), raw(1));
    case MemoryKernel::kAdd: return launch(add, threads, stream, bf16(0), bf16(1), bf16(2));
    case MemoryKernel::kGelu: return launch(gelu, threads, stream, bf16(0), bf16(1));
    case MemoryKernel::kRmsNorm: return launch(rms_norm, threads, stream, bf16(0), bf16(1));
    case MemoryKernel::kAdam: return launch(adam, threads, stream, fp32(0), fp32(1), fp32(2), fp32(3));
  }
}

void launch_split_blocks(const SplitBlocks& split, char* scratch, cudaStream_t stream) {
  constexpr std::array kByBuffers{split_block<1>, split_block<2>, split_block<3>, split_block<4>};
  static_assert(kByBuffers.size() == SplitBlocks::kMaxBuffers);
  launch(kByBuffers.at(split.buffers - 1), int64_t{split.blocks} * kThreads, stream, split,
         reinterpret_cast<uint4*>(scratch));
}

void hold_sms(int sms, HoldSignals* signals, char* scratch, int64_t bytes_per_sm, double limit_s, cudaStream_t stream) {
  // With all of an SM's shared memory taken, no block of a GEMM fits beside ours.
  int device = 0;
  int shared_bytes = 0;
  check(cudaGetDevice(&device), "name the GPU");
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device), "describe the GPU");
  check(cudaFuncSetAttribute(hold, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes), "claim shared memory");
  hold<<<sms, kThreads, shared_bytes, stream>>>(signals, reinterpret_cast<uint4*>(scratch),
                                                bytes_per_sm / sizeof(uint4), limit_s * 1e9);
  check(cudaGetLastError(), "launch a kernel");
}

}  // namespace probe
