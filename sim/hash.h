#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

namespace gradwire {

// Every random draw is a hash of the seed and of what is drawn for, so no draw disturbs another.

// The finaliser of SplitMix64.
constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Hashes integers, enumerators and doubles; their order matters.
template <class... Values>
constexpr uint64_t hash_of(Values... values) {
  uint64_t hash = 0;
  const auto absorb = [&hash](auto value) {
    if constexpr (std::is_same_v<decltype(value), double>) {
      hash = scramble(hash + 0x9e3779b97f4a7c15 + std::bit_cast<uint64_t>(value));
    } else {
      hash = scramble(hash + 0x9e3779b97f4a7c15 + static_cast<uint64_t>(value));
    }
  };
  (absorb(values), ...);
  return hash;
}

// Uniform in (0, 1).
constexpr double uniform_draw(uint64_t hash) { return (static_cast<double>(hash >> 12) + 0.5) * 0x1p-52; }

// Standard normal, by the Box-Muller transform.
inline double normal_draw(uint64_t hash) {
  return std::sqrt(-2 * std::log(uniform_draw(hash))) * std::cos(2 * std::numbers::pi * uniform_draw(hash_of(hash)));
}

}  // namespace gradwire
