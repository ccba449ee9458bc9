#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace gradwire {

// Something that a user should know before trusting a result. Code acts on `code`; `text` is only for people.
struct Warning {
  enum class Code {
    kAssumed,          // The input left something open, and it was guessed.
    kNoEffect,         // Something in the input changes nothing.
    kAdjusted,         // What runs is not quite what was asked for.
    kApproximated,     // The model leaves out something that matters here.
    kUnvalidated,      // No measurement covers this case.
    kWidenedInterval,  // The same, where it has widened a prediction interval.
    kDoesNotFit,       // A run needs more memory than there is.
    kIncomplete,       // A study stopped early, or part of it failed or found no answer.
    kFinding,          // Something about the user's hardware or measurements deserves a look.
  };

  Code code = Code::kAssumed;
  std::string text;

  // The same warning, about one of several things.
  Warning about(const std::string& subject) const { return {code, subject + ": " + text}; }

  bool operator==(const Warning&) const = default;
  bool operator<(const Warning& other) const { return text < other.text; }
};

using Warnings = std::vector<Warning>;

inline void append(Warnings& warnings, const Warnings& more) {
  warnings.insert(warnings.end(), more.begin(), more.end());
}

inline bool has_warning(const Warnings& warnings, Warning::Code code) {
  return std::ranges::find(warnings, code, &Warning::code) != warnings.end();
}

}  // namespace gradwire
