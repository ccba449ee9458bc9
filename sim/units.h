#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <string>

namespace gradwire {

// A number that mixes only with numbers of the same unit.
template <class Unit, class Number>
class Quantity {
 public:
  constexpr Quantity() = default;
  constexpr explicit Quantity(Number count) : count_(count) {}

  constexpr Number count() const { return count_; }
  constexpr double real() const { return static_cast<double>(count_); }

  constexpr auto operator<=>(const Quantity&) const = default;
  constexpr Quantity& operator+=(Quantity other) { return *this = *this + other; }
  constexpr Quantity& operator-=(Quantity other) { return *this = *this - other; }
  friend constexpr Quantity operator+(Quantity a, Quantity b) { return Quantity(a.count_ + b.count_); }
  friend constexpr Quantity operator-(Quantity a, Quantity b) { return Quantity(a.count_ - b.count_); }
  friend constexpr Quantity operator*(Quantity a, double factor) { return Quantity(narrow(a.real() * factor)); }
  friend constexpr Quantity operator*(double factor, Quantity a) { return a * factor; }
  friend constexpr Quantity operator/(Quantity a, double divisor) { return Quantity(narrow(a.real() / divisor)); }
  friend constexpr double operator/(Quantity a, Quantity b) { return a.real() / b.real(); }

 private:
  static constexpr Number narrow(double value);

  Number count_{};
};

[[noreturn]] void throw_out_of_range();

// Rounds to the nearest integer. Throws InputError beyond 2^62, which leaves room to add two results.
inline int64_t checked_round(double value) {
  if (value >= 0 && value < 0x1p62) return static_cast<int64_t>(value + 0.5);  // NOLINT(bugprone-incorrect-roundings)
  if (value < 0 && value > -0x1p62) return static_cast<int64_t>(value - 0.5);
  throw_out_of_range();
}

template <class Unit, class Number>
constexpr Number Quantity<Unit, Number>::narrow(double value) {
  if constexpr (std::numeric_limits<Number>::is_integer) {
    return checked_round(value);
  } else {
    return value;
  }
}

// Picoseconds, up to 53 days: enough for a step, so whole runs are counted in days elsewhere.
using Duration = Quantity<struct PicosecondUnit, int64_t>;
using Bytes = Quantity<struct ByteUnit, int64_t>;
using Rate = Quantity<struct BytesPerSecondUnit, double>;
using Flops = Quantity<struct FlopUnit, double>;
using FlopRate = Quantity<struct FlopsPerSecondUnit, double>;
using Dollars = Quantity<struct DollarUnit, double>;

inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();

inline Duration seconds(double value) { return Duration(checked_round(value * 1e12)); }
inline Duration microseconds(double value) { return seconds(value * 1e-6); }
constexpr double in_seconds(Duration duration) { return duration.real() / 1e12; }
constexpr double in_microseconds(Duration duration) { return duration.real() / 1e6; }

constexpr Bytes kibibytes(int64_t count) { return Bytes(count << 10); }
constexpr Bytes mebibytes(int64_t count) { return Bytes(count << 20); }
constexpr Bytes gibibytes(int64_t count) { return Bytes(count << 30); }

constexpr Rate gigabytes_per_second(double value) { return Rate(value * 1e9); }
constexpr Rate gigabits_per_second(double value) { return Rate(value * 1e9 / 8); }
constexpr double in_gigabytes_per_second(Rate rate) { return rate.count() / 1e9; }

inline Duration operator/(Bytes bytes, Rate rate) { return seconds(bytes.real() / rate.count()); }
inline Duration operator/(Flops flops, FlopRate rate) { return seconds(flops.count() / rate.count()); }
constexpr Rate operator/(Bytes bytes, Duration time) { return Rate(bytes.real() / in_seconds(time)); }

constexpr int64_t ceil_div(int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; }

// For people: three or four digits and a fitting unit, such as "1.5 GiB" or "36.5 us".
std::string to_string(Bytes bytes);
std::string to_string(Duration duration);

}  // namespace gradwire
