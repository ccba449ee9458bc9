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

// The type of a collective's elements. Only whole numbers are sent, so that every sum has one right bit pattern.
struct Datatype {
  const char* name;
  int nccl_code;  // its ncclDataType_t, as a number because older headers lack the 8-bit floats
  int bytes;
  int exponent_bits;  // 0 for an integer

  // Besides the sign and the exponent.
  PROBE_ANYWHERE int mantissa_bits() const { return 8 * bytes - 1 - exponent_bits; }

  // It holds every whole number up to this one.
  PROBE_ANYWHERE int64_t exact_up_to() const {
    if (mantissa_bits() > 30) return INT32_MAX;
    return exponent_bits == 0 ? (int64_t{1} << mantissa_bits()) - 1 : int64_t{2} << mantissa_bits();
  }

  PROBE_ANYWHERE uint64_t bits_of(int64_t whole) const {
    if (exponent_bits == 0 || whole == 0) return whole;
    int power = 0;
    while (whole >> (power + 1) != 0) ++power;
    const uint64_t bias = (uint64_t{1} << (exponent_bits - 1)) - 1;
    const uint64_t fraction = whole - (int64_t{1} << power);  // in units of 2^-power
    const int shift = mantissa_bits() - power;
    return (bias + power) << mantissa_bits() | (shift >= 0 ? fraction << shift : fraction >> -shift);
  }
};

constexpr Datatype kFloat = {"float", 7, 4, 8};

PROBE_ANYWHERE inline uint64_t scramble(uint64_t x) {
  constexpr uint64_t kOdd = 0xd6e8feb86659fd93;
  x = (x ^ x >> 32) * kOdd;
  x = (x ^ x >> 32) * kOdd;
  return x ^ x >> 32;
}

struct Call {
  Op op;
  Datatype datatype;
  int rank;
  int ranks;
  int64_t count;

  // A sum must be exact in any order, so its terms are small. Where the type is too narrow for a term from every
  // rank, the ranks take turns and the others send 0. The values depend on the count too, so that data left from
  // another size does not pass.
  PROBE_ANYWHERE int64_t sent(int sender, int64_t index) const {
    const bool is_summed = op == Op::kAllReduce || op == Op::kReduceScatter || op == Op::kReduce;
    const int64_t share = datatype.exact_up_to() / (is_summed ? ranks : 1);
    const int64_t largest = share < 2 ? 2 : share > 128 ? 128 : share;
    if (is_summed && (sender + index) % ranks >= datatype.exact_up_to() / largest) return 0;
    return static_cast<int64_t>(1 + scramble(scramble(count * ranks + sender + 1) + index) % largest);
  }

  PROBE_ANYWHERE int64_t sum(int64_t index) const {
    int64_t total = 0;
    for (int sender = 0; sender < ranks; ++sender) total += sent(sender, index);
    return total;
  }

  PROBE_ANYWHERE int64_t expected(int64_t index) const {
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
