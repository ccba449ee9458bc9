#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace probe {

inline void check(cudaError_t status, const std::string& what) {
  if (status != cudaSuccess) throw std::runtime_error("CUDA failed to " + what + ": " + cudaGetErrorString(status));
}

// Owns a handle of CUDA's or cuBLAS's.
template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using DeviceMemory = Owned<char*, cudaFree>;
using PinnedMemory = Owned<char*, cudaFreeHost>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

inline DeviceMemory device_memory(size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocate " + std::to_string(bytes) + " bytes on the GPU");
  return DeviceMemory(static_cast<char*>(memory));
}

// Kernels can read and write it too.
inline PinnedMemory pinned_memory(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pin " + std::to_string(bytes) + " bytes");
  return PinnedMemory(static_cast<char*>(memory));
}

inline Stream new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

inline Event new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  return Event(event);
}

inline void finish(cudaStream_t stream) { check(cudaStreamSynchronize(stream), "run a stream"); }

// A number on the GPU for kernels to add to.
class Counter {
 public:
  unsigned long long* zeroed(cudaStream_t stream) const {
    check(cudaMemsetAsync(memory_.get(), 0, sizeof(unsigned long long), stream), "clear a counter");
    return reinterpret_cast<unsigned long long*>(memory_.get());
  }

  unsigned long long read(cudaStream_t stream) const {
    unsigned long long value = 0;
    check(cudaMemcpyAsync(&value, memory_.get(), sizeof value, cudaMemcpyDeviceToHost, stream), "read a counter");
    finish(stream);
    return value;
  }

 private:
  DeviceMemory memory_ = device_memory(sizeof(unsigned long long));
};

}  // namespace probe
