#include "io/import/jobs/shell_conditions.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>

#include "io/import/jobs/shell_words.h"

namespace gradwire::jobs {
namespace {

Verdict negated(Verdict verdict) { return verdict ? Verdict(!*verdict) : verdict; }

Verdict compared(const std::string& left, const std::string& relation, const std::string& right) {
  if (relation == "=" || relation == "==") return matches_pattern(left, right);
  if (relation == "!=") return negated(matches_pattern(left, right));
  const auto a = as_number(left);
  const auto b = as_number(right);
  if (!a || !b) return {};
  if (relation == "-eq" || relation == "-ne") return (*a == *b) == (relation == "-eq");
  if (relation == "-lt" || relation == "-ge") return (*a < *b) == (relation == "-lt");
  if (relation == "-gt" || relation == "-le") return (*a > *b) == (relation == "-gt");
  return {};
}

Verdict tested(std::span<const std::string> words) {
  for (const bool is_or : {true, false}) {
    const auto joint = std::ranges::find_if(words, [&](const std::string& word) {
      return is_or ? word == "||" || word == "-o" : word == "&&" || word == "-a";
    });
    if (joint != words.end())
      return (is_or ? either : both)(tested({words.begin(), joint}), tested({joint + 1, words.end()}));
  }
  if (words.empty()) return false;
  if (words[0] == "!") return negated(tested(words.subspan(1)));
  if (words.size() == 3) return compared(words[0], words[1], words[2]);
  if (words.size() == 1 || (words.size() == 2 && words[0] == "-n")) return negated(matches_pattern(words.back(), ""));
  return words.size() == 2 && words[0] == "-z" ? matches_pattern(words[1], "") : Verdict();
}

}  // namespace

Verdict both(Verdict left, Verdict right) {
  if (left == false || right == false) return false;
  return left && right ? Verdict(true) : Verdict();
}

Verdict either(Verdict left, Verdict right) { return negated(both(negated(left), negated(right))); }

Verdict matches_pattern(const std::string& text, const std::string& pattern) {
  constexpr size_t kLongestPattern = 256;
  if (pattern == "*") return true;
  if (contains(text, "$(") || contains(pattern, "$(") || pattern.size() > kLongestPattern) return {};
  return fnmatch(without_unset(pattern).c_str(), without_unset(text).c_str(), 0) == 0;
}

Verdict shell_test(const Words& words) {
  constexpr size_t kMostWords = 128;
  return words.size() > kMostWords ? Verdict() : tested(words);
}

}  // namespace gradwire::jobs
