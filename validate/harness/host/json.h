#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace probe {

// The little JSON that the probe needs. It is our own because the probe must build on a cluster with no libraries.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  // keeps the order of its keys

  Json() = default;
  Json(bool value) : value_(value) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Json(Number value) : value_(static_cast<double>(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  // Throws BadInput with the line of the fault.
  static Json parse(std::string_view text);
  // One line. Fractions keep six digits, which is more than any timer here resolves.
  std::string dump() const;

  // The value if it is a T (bool, double, std::string, Array or Object), else null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value_);
  }
  // The value at a path such as "collective.op", or null.
  const Json* find(std::string_view path) const;

 private:
  std::variant<std::monostate, bool, double, std::string, Array, Object> value_;
};

inline Json::Object joined(Json::Object first, const Json::Object& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace probe
