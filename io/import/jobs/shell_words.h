#pragma once

#include <map>

#include "io/import/jobs/text.h"

namespace gradwire::jobs {

// Where the word that begins at `at` ends, past its quotes and substitutions.
size_t end_of_shell_word(std::string_view text, size_t at);
// Just past the bracket that closes the one at `at`.
size_t end_of_shell_brackets(std::string_view text, size_t at);

// A shell's variables, and the expansion of words with them. Nothing is run: a variable that is not set expands to
// `${NAME}`, and a command's output to `$(...)`, unless that is plain arithmetic.
class ShellVariables {
 public:
  explicit ShellVariables(std::string file) : file_(std::move(file)) {}

  // As the arguments of a command: unquoted expansions are split at spaces.
  Words fields(std::string_view word);
  // As the value of an assignment.
  std::string joined(std::string_view word);
  // As the body of a here-document, in which quotes are plain letters.
  std::string document(std::string_view text);
  std::string arithmetic(std::string_view expression);

  // Counts against the limit on work, which ends a script that would grow or loop without end.
  void spend(size_t bytes);

  // A plain variable is an array of one.
  std::map<std::string, Words> values;

 private:
  enum class Mode { kSplit, kJoined, kDocument };

  Words expand(std::string_view word, Mode mode);
  // Of the `$` or backquote at `at`, which it moves past.
  Words substitution(std::string_view word, size_t& at);
  Words parameter(std::string_view inside);
  Words elements(const std::string& name, std::string_view index);
  std::string command_output(std::string_view command);

  std::string file_;
  size_t spent_ = 0;
  int depth_ = 0;
};

// As a shell would have it, with nothing in place of each variable that is not set.
std::string without_unset(std::string text);

}  // namespace gradwire::jobs
