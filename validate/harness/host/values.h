#pragma once

// What each rank sends and must receive. The GPU fills and checks buffers with this, and host tests check it.

#include <cstdint>

#ifdef __CUDACC__
#define PROBE_ANYWHERE __host__ __device__
#else
#define PROBE_ANYWHERE
#endif

namespace probe {

enum class Op { kAllReduce, kAllGather, kReduceScatter, kBroadcast, kReduce, kAllToAll, kSendRecv };

constexpr int kRoot = 0;

PROBE_ANYWHERE inline uint64_t scramble(uint64_t x) {
  constexpr uint64_t kOdd = 0xd6e8feb86659fd93;
  x = (x ^ x >> 32) * kOdd;
  x = (x ^ x >> 32) * kOdd;
  return x ^ x >> 32;
}

struct Call {
  Op op;
  int rank;
  int ranks;
  int64_t count;

  // From 1 to 128, so that an fp32 sum over 131,072 ranks is exact in any order. It depends on the count too, so
  // that data left from another size does not pass.
  PROBE_ANYWHERE float sent(int sender, int64_t index) const {
    return static_cast<float>(1 + scramble(scramble(count * ranks + sender + 1) + index) % 128);
  }

  PROBE_ANYWHERE float sum(int64_t index) const {
    float total = 0;
    for (int sender = 0; sender < ranks; ++sender) total += sent(sender, index);
    return total;
  }

  PROBE_ANYWHERE float expected(int64_t index) const {
    switch (op) {
      case Op::kAllGather: return sent(static_cast<int>(index / count), index % count);
      case Op::kReduceScatter: return sum(rank * count + index);
      case Op::kBroadcast: return sent(kRoot, index);
      case Op::kAllToAll: return sent(static_cast<int>(index / count), rank * count + index % count);
      case Op::kSendRecv: return sent((rank + ranks - 1) % ranks, index);
      default: return sum(index);
    }
  }

  bool receives() const { return op != Op::kReduce || rank == kRoot; }
};

}  // namespace probe
