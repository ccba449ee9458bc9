#include "io/import/words.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "sim/error.h"

namespace gradwire {
namespace {

// How many bytes at the start of the text only separate words.
inline size_t separator_length(std::string_view text) {
  if (text.front() > ' ' && text.front() < 0x7f && text.front() != '[') return 0;
  if (text.starts_with("\x1b[")) return std::min(text.find_first_not_of("0123456789;", 2), text.size() - 1) + 1;
  if (text.starts_with("\u00a0")) return 2;
  // Pasted from a terminal, the underline of a heading loses its escape.
  if (text.starts_with("[4m") || text.starts_with("[0m")) return 3;
  return static_cast<unsigned char>(text.front()) <= ' ' ? 1 : 0;
}

}  // namespace

bool WordLines::next() {
  words_.clear();
  while (words_.empty() && !rest_.empty()) {
    ++line_;
    std::string_view line(rest_.begin(), std::ranges::find_if(rest_, [](char c) { return c == '\r' || c == '\n'; }));
    rest_.remove_prefix(line.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
    line = line.substr(0, line.find('#'));
    while (!line.empty()) {
      size_t length = 0;
      while (length < line.size() && separator_length(line.substr(length)) == 0) ++length;
      if (length > 0) words_.emplace_back(line.substr(0, length));
      line.remove_prefix(length > 0 ? length : separator_length(line));
    }
  }
  return !words_.empty();
}

void WordLines::require_next(std::string_view wanted) {
  if (!next()) fail(fmt::format("the file ends where {} should follow", wanted));
}

const std::string& WordLines::word(size_t index, std::string_view meaning) const {
  if (index >= words_.size()) fail(fmt::format("{} is missing", meaning));
  return words_[index];
}

double WordLines::number(size_t index, std::string_view meaning, double low, double high) const {
  const std::string& text = word(index, meaning);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || std::isnan(value) || value < low || value > high)
    fail(fmt::format("{}: {}: use a number from {:.15g} to {:.15g}", meaning, quoted_excerpt(text), low, high));
  return value;
}

int64_t WordLines::integer(size_t index, std::string_view meaning, double low, double high) const {
  const double value = number(index, meaning, low, high);
  if (value != std::floor(value)) fail(fmt::format("{}: {}: use a whole number", meaning, value));
  return static_cast<int64_t>(value);
}

void WordLines::fail(const std::string& reason) const {
  throw InputError(fmt::format("{}: line {}: {}", origin_, std::max<size_t>(1, line_), reason));
}

std::string quoted_excerpt(std::string_view text) {
  constexpr size_t kLongest = 40;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return fmt::format("\"{}{}\"", shown, text.size() > kLongest ? "..." : "");
}

}  // namespace gradwire
