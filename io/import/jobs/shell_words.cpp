#include "io/import/jobs/shell_words.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "io/import/jobs/shell_arithmetic.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

constexpr const char* kUnknownOutput = "$(...)";

std::string with_spaces(const Words& words) { return fmt::format("{}", fmt::join(words, " ")); }

// Past the one letter, escape, quotation or bracket at `at`, and all that is nested in it.
size_t end_of_shell_part(std::string_view text, size_t at) {
  std::string closers;
  do {
    const char letter = text[at++];
    const char awaited = closers.empty() ? '\0' : closers.back();
    const char next = at < text.size() ? text[at] : '\0';
    if (letter == awaited && !closers.empty()) {
      closers.pop_back();
    } else if (awaited == '\'') {
      continue;
    } else if (letter == '\\') {
      ++at;
    } else if (letter == '$' && (next == '(' || next == '{')) {
      closers += text[at++] == '(' ? ')' : '}';
    } else if (awaited != '`' && (letter == '`' || letter == '"' || (letter == '\'' && awaited != '"'))) {
      closers += letter;
    } else if (letter == '(' && (awaited == ')' || closers.empty())) {
      closers += ')';
    }
  } while (!closers.empty() && at < text.size());
  return std::min(at, text.size());
}

// Of an array, or of one value.
std::string length_of(const Words& values, std::string_view index) {
  const std::string text = with_spaces(values);
  return is_unresolved(text) ? text : std::to_string(index == "@" || index == "*" ? values.size() : text.size());
}

// Gathers a word's fields as its parts are expanded.
struct FieldList {
  Words fields;
  bool is_open = false;

  void append(std::string_view text) {
    if (!std::exchange(is_open, true)) fields.emplace_back();
    fields.back() += text;
  }
  void append_escape(std::string_view escape, bool is_quoted) {
    const std::string_view letter = escape.substr(1);
    if (letter != "\n") append(is_quoted && !contains("$`\"\\", letter) ? escape : letter);
  }
  void append_expansion(const Words& values, bool splits) {
    if (splits) return append_split(with_spaces(values));
    for (size_t i = 0; i < values.size(); ++i) {
      is_open = is_open && i == 0;
      append(values[i]);
    }
  }
  void append_split(std::string_view text) {
    for (const char letter : text) {
      if (contains(" \t\n", {&letter, 1})) {
        is_open = false;
      } else {
        append({&letter, 1});
      }
    }
  }
};

}  // namespace

size_t end_of_shell_brackets(std::string_view text, size_t at) { return end_of_shell_part(text, at); }

size_t end_of_shell_word(std::string_view text, size_t at) {
  while (at < text.size() && !contains(" \t\n;&|()<>", text.substr(at, 1))) at = end_of_shell_part(text, at);
  return at;
}

std::string without_unset(std::string text) {
  for (size_t open = 0; (open = text.find("${", open)) != std::string::npos;)
    text.erase(open, std::min(text.find('}', open), text.size()) + 1 - open);
  return text;
}

void ShellVariables::spend(size_t bytes) {
  constexpr size_t kMostWork = size_t{32} << 20;
  constexpr size_t kCallCost = 32;
  spent_ += bytes + kCallCost;
  if (spent_ > kMostWork)
    throw InputError(file_ + ": following this script takes more than the limit; give the job's log instead");
}

Words ShellVariables::fields(std::string_view word) { return expand(word, Mode::kSplit); }
std::string ShellVariables::joined(std::string_view word) { return with_spaces(expand(word, Mode::kJoined)); }
std::string ShellVariables::document(std::string_view text) { return with_spaces(expand(text, Mode::kDocument)); }

Words ShellVariables::expand(std::string_view word, Mode mode) {
  constexpr int kDeepest = 32;
  if (++depth_ > kDeepest) throw InputError(fmt::format("{}: expansions nest beyond the limit of {}", file_, kDeepest));
  spend(word.size());
  FieldList list;
  bool is_quoted = mode == Mode::kDocument;
  for (size_t at = 0; at < word.size();) {
    const char letter = word[at];
    if (letter == '$' || letter == '`') {
      const Words found = substitution(word, at);
      spend(with_spaces(found).size() + found.size());
      list.append_expansion(found, !is_quoted && mode == Mode::kSplit);
    } else if (letter == '\\' && at + 1 < word.size()) {
      list.append_escape(word.substr(at, 2), is_quoted);
      at += 2;
    } else if (letter == '\'' && !is_quoted) {
      const size_t close = std::min(word.find('\'', at + 1), word.size());
      list.append(word.substr(at + 1, close - at - 1));
      at = close + 1;
    } else if (letter == '"' && mode != Mode::kDocument) {
      is_quoted = !is_quoted;
      if (is_quoted && !contains(word, "@")) list.append("");
      ++at;
    } else {
      list.append(word.substr(at++, 1));
    }
  }
  --depth_;
  return std::move(list.fields);
}

Words ShellVariables::substitution(std::string_view word, size_t& at) {
  const std::string_view rest = word.substr(at);
  if (rest.starts_with('`') || rest.starts_with("$(") || rest.starts_with("${")) {
    const std::string_view whole = rest.substr(0, end_of_shell_part(rest, 0));
    at += whole.size();
    const auto inside = [&](size_t opening, size_t closing) {
      return whole.substr(opening, whole.size() - std::min(whole.size(), opening + closing));
    };
    if (whole.starts_with("$((")) return {arithmetic(inside(3, 2))};
    if (whole.starts_with("${")) return parameter(inside(2, 1));
    return {command_output(inside(whole.starts_with('`') ? 1 : 2, 1))};
  }
  const std::string_view tail = rest.substr(1);
  const bool is_special = !tail.empty() && contains("0123456789@*#?!$", tail.substr(0, 1));
  const size_t length = is_special ? 1 : std::ranges::find_if_not(tail, is_name_letter) - tail.begin();
  at += 1 + length;
  return length == 0 ? Words{"$"} : parameter(tail.substr(0, length));
}

Words ShellVariables::elements(const std::string& name, std::string_view index) {
  if (name == "@" || name == "*" || name == "#") {
    Words arguments;
    while (values.contains(std::to_string(arguments.size() + 1)))
      arguments.push_back(with_spaces(values[std::to_string(arguments.size() + 1)]));
    return name == "#" ? Words{std::to_string(arguments.size())} : arguments;
  }
  const auto found = values.find(name);
  if (found == values.end()) return {"${" + name + "}"};
  if (index == "@" || index == "*") return found->second;
  const double place = index.empty() ? 0 : as_number(arithmetic(index)).value_or(-1);
  if (place < 0) return {kUnknownOutput};
  return {place < static_cast<double>(found->second.size()) ? found->second[static_cast<size_t>(place)] : ""};
}

Words ShellVariables::parameter(std::string_view inside) {
  const bool wants_length = inside.size() > 1 && inside.starts_with('#');
  if (wants_length) inside.remove_prefix(1);
  const std::string name(
      inside.substr(0, std::max<size_t>(1, std::ranges::find_if_not(inside, is_name_letter) - inside.begin())));
  std::string_view rest = inside.substr(name.size());
  std::string_view index;
  if (rest.starts_with('[') && contains(rest, "]")) {
    index = rest.substr(1, rest.find(']') - 1);
    rest = after(rest, "]");
  }
  Words found = elements(name, index);
  const std::string text = with_spaces(found);
  if (wants_length) return {length_of(found, index)};
  if (rest.empty()) return index == "*" ? Words{text} : found;
  if (rest == ",,") return {is_unresolved(text) ? text : lower_case(text)};

  const bool empty_counts = rest.starts_with(':');
  if (empty_counts) rest.remove_prefix(1);
  const bool is_set = empty_counts ? !without_unset(text).empty() : values.contains(name);
  if (rest.starts_with('?')) return found;
  if (rest.starts_with('+')) return is_set ? expand(rest.substr(1), Mode::kJoined) : Words();
  if (!rest.starts_with('-') && !rest.starts_with('=')) return {kUnknownOutput};
  if (is_set) return found;
  found = {joined(rest.substr(1))};
  if (rest.starts_with('=')) values[name] = found;
  return found;
}

std::string ShellVariables::arithmetic(std::string_view expression) {
  const std::string expanded = joined(expression);
  // The first variable that it lacks stands for the result, so that a message can name it.
  const size_t open = expanded.find("${");
  std::string lacking =
      open == std::string::npos ? kUnknownOutput : expanded.substr(open, expanded.find('}', open) + 1 - open);
  const auto value = shell_arithmetic(expanded, [&](const std::string& name) {
    std::string text = with_spaces(elements(name, ""));
    if (is_unresolved(text)) lacking = text;
    return text;
  });
  return value ? std::to_string(*value) : lacking;
}

std::string ShellVariables::command_output(std::string_view command) {
  command = trimmed(command);
  if (command.starts_with('#')) return "";
  if (command.starts_with("expr ")) return arithmetic(command.substr(5));
  if (!command.starts_with("echo ")) return kUnknownOutput;
  if (!contains(command, "|")) return joined(command.substr(5));
  return trimmed(after(command, "|")) == "bc" ? arithmetic(command.substr(5, command.find('|') - 5)) : kUnknownOutput;
}

}  // namespace gradwire::jobs
