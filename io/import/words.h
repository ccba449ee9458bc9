#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gradwire {

// Reads a text format line by line, as words. Blank lines, comments from # on and a terminal's colour codes are
// passed over, and every failure is an InputError that names the file and the line.
class WordLines {
 public:
  WordLines(std::string_view text, std::string origin) : rest_(text), origin_(std::move(origin)) {}

  // Moves to the next line with words. False at the end.
  bool next();
  // The same where there has to be one; `wanted` says what it would hold.
  void require_next(std::string_view wanted);

  const std::vector<std::string>& words() const { return words_; }
  // `meaning` names the word in messages.
  const std::string& word(size_t index, std::string_view meaning) const;
  double number(size_t index, std::string_view meaning, double low, double high) const;
  int64_t integer(size_t index, std::string_view meaning, double low, double high) const;

  [[noreturn]] void fail(const std::string& reason) const;

 private:
  std::string_view rest_;
  std::string origin_;
  size_t line_ = 0;
  std::vector<std::string> words_;
};

// Text from a file, made short and plain enough for a message.
std::string quoted_excerpt(std::string_view text);

}  // namespace gradwire
