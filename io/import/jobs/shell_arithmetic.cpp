#include "io/import/jobs/shell_arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradwire::jobs {
namespace {

// Works in doubles, in which NaN stands for the unknown and nothing overflows.
class Calculator {
 public:
  Calculator(std::string_view text, const std::function<std::string(const std::string&)>& value_of)
      : rest_(text), value_of_(value_of) {}

  double whole() {
    const double value = conditional();
    return trimmed(rest_).empty() ? value : NAN;
  }

 private:
  struct Operator {
    std::string_view mark;
    int precedence;
    double (*apply)(double, double);
  };
  // A mark comes before any that it begins with.
  static constexpr std::array<Operator, 14> kOperators{{
      {"**", 7, [](double a, double b) { return std::trunc(std::pow(a, b)); }},
      {"*", 6, [](double a, double b) { return a * b; }},
      {"/", 6, [](double a, double b) { return std::trunc(a / b); }},
      {"%", 6, [](double a, double b) { return std::fmod(a, b); }},
      {"+", 5, [](double a, double b) { return a + b; }},
      {"-", 5, [](double a, double b) { return a - b; }},
      {"<=", 4, [](double a, double b) -> double { return a <= b; }},
      {">=", 4, [](double a, double b) -> double { return a >= b; }},
      {"<", 4, [](double a, double b) -> double { return a < b; }},
      {">", 4, [](double a, double b) -> double { return a > b; }},
      {"==", 3, [](double a, double b) -> double { return a == b; }},
      {"!=", 3, [](double a, double b) -> double { return a != b; }},
      {"&&", 2, [](double a, double b) -> double { return a != 0 && b != 0; }},
      {"||", 1, [](double a, double b) -> double { return a != 0 || b != 0; }},
  }};

  bool take(std::string_view mark) {
    rest_ = trimmed(rest_);
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  double conditional() {
    const double condition = binary(1);
    if (!take("?")) return condition;
    const double if_true = conditional();
    const double if_false = take(":") ? conditional() : NAN;
    if (std::isnan(condition)) return NAN;
    return condition != 0 ? if_true : if_false;
  }

  double binary(int least_precedence) {
    double left = operand();
    while (true) {
      rest_ = trimmed(rest_);
      const auto* next =
          std::ranges::find_if(kOperators, [&](const Operator& one) { return rest_.starts_with(one.mark); });
      if (next == kOperators.end() || next->precedence < least_precedence) return left;
      take(next->mark);
      const double right = binary(next->precedence + 1);
      left = std::isfinite(left) && std::isfinite(right) ? next->apply(left, right) : NAN;
    }
  }

  double operand() {
    if (take("-")) return -operand();
    if (take("(")) {
      const double value = conditional();
      return take(")") ? value : NAN;
    }
    const std::string word(rest_.begin(), std::ranges::find_if_not(rest_, is_name_letter));
    rest_.remove_prefix(word.size());
    return as_number(is_name(word) ? value_of_(word) : word).value_or(NAN);
  }

  std::string_view rest_;
  const std::function<std::string(const std::string&)>& value_of_;
};

}  // namespace

std::optional<int64_t> shell_arithmetic(std::string_view expression,
                                        const std::function<std::string(const std::string&)>& value_of) {
  constexpr size_t kLongestExpression = 512;  // Which also limits the recursion.
  constexpr double kLargestExact = 0x1p53;
  const double value = expression.size() > kLongestExpression ? NAN : Calculator(expression, value_of).whole();
  if (value != std::trunc(value) || std::abs(value) > kLargestExact) return {};
  return static_cast<int64_t>(value);
}

}  // namespace gradwire::jobs
