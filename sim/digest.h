#pragma once

#include <bit>
#include <concepts>

#include "sim/hash.h"

namespace gradwire {

// A hash of a long run of integers and doubles. It is quicker than hash_of, since no word waits for the one before.
class Digest {
 public:
  template <class... Values>
  void add(Values... values) {
    (absorb(values), ...);
  }
  // As one word.
  void add_pair(uint32_t high, uint32_t low) { absorb(uint64_t{high} << 32 | low); }
  uint64_t value() const { return scramble(sum_); }

 private:
  void absorb(double value) { absorb(std::bit_cast<uint64_t>(value)); }
  void absorb(std::integral auto word) {
    sum_ += scramble(static_cast<uint64_t>(word) + (place_ += 0x9e3779b97f4a7c15));
  }

  uint64_t sum_ = 0;
  uint64_t place_ = 0;
};

}  // namespace gradwire
