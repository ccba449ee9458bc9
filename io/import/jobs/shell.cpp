#include "io/import/jobs/shell.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "io/import/jobs/shell_conditions.h"
#include "io/import/jobs/shell_words.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// What a script shares with the functions and strings that it evaluates.
struct ShellState {
  std::string file;
  ShellVariables variables;
  std::map<std::string, std::string> functions;
  Script script;
  int depth = 0;
};

// Parses and follows at once. Where `live` is false it only finds the end of what is skipped.
class ShellReader {
 public:
  ShellReader(std::string text, ShellState& state)
      : text_(std::move(text)), state_(state), variables_(state.variables) {}

  void run() {
    // A closing word that nothing opened is passed over.
    while (commands(true), at_ < text_.size()) at_ = std::max(at_ + 1, end_of_shell_word(text_, at_));
  }

 private:
  std::string_view rest() const { return std::string_view(text_).substr(at_); }

  void skip_blanks() {
    while (rest().starts_with(' ') || rest().starts_with('\t') || rest().starts_with("\\\n"))
      at_ += text_[at_] == '\\' ? 2 : 1;
    if (rest().starts_with('#')) at_ = std::min(text_.find('\n', at_), text_.size());
  }

  bool take(std::string_view mark) {
    skip_blanks();
    if (!rest().starts_with(mark)) return false;
    at_ += mark.size();
    return true;
  }

  std::string_view peek_word() {
    skip_blanks();
    const size_t length = end_of_shell_word(text_, at_) - at_;
    variables_.spend(length);
    return rest().substr(0, length);
  }

  std::string_view next_word() {
    const std::string_view word = peek_word();
    at_ += word.size();
    return word;
  }

  bool take_word(std::string_view word) { return peek_word() == word && take(word); }

  void skip_lines() {
    while (take("\n")) read_here_documents();
  }

  void skip_separators() {
    while (skip_lines(), !rest().starts_with(";;") && (take(";") || take("&"))) continue;
  }

  void read_here_documents() {
    for (const auto& [delimiter, live] : std::exchange(awaited_documents_, {})) {
      std::string body;
      while (at_ < text_.size()) {
        const std::string_view line = rest().substr(0, rest().find('\n'));
        at_ = std::min(at_ + line.size() + 1, text_.size());
        if (trimmed(line) == trimmed(delimiter, "'\"\\")) break;
        body.append(line) += '\n';
      }
      variables_.spend(body.size());
      if (live) state_.script.documents.push_back(is_name(delimiter) ? variables_.document(body) : body);
    }
  }

  // Up to the end, or to a word that closes something.
  Verdict commands(bool live) {
    constexpr int kDeepest = 64;
    if (++state_.depth > kDeepest)
      throw InputError(fmt::format("{}: commands nest beyond the limit of {}", state_.file, kDeepest));
    Verdict verdict;
    while (skip_separators(), at_ < text_.size() && !rest().starts_with(')') && !rest().starts_with(";;") &&
                                  !is_among(peek_word(), {"then", "elif", "else", "fi", "do", "done", "esac", "}"})) {
      const size_t start = at_;
      verdict = chain(live);
      at_ = std::max(at_, start + 1);
    }
    --state_.depth;
    return verdict;
  }

  // Commands joined by &&, || and |. One whose outcome is unknown is taken to succeed.
  Verdict chain(bool live) {
    Verdict verdict = command(live);
    while (true) {
      if (take("&&")) {
        verdict = both(verdict, command(live && verdict != false));
      } else if (take("||")) {
        verdict = either(verdict, command(live && verdict == false));
      } else if (take("|&") || take("|")) {
        verdict = command(live);
      } else {
        return verdict;
      }
    }
  }

  Verdict command(bool live) {
    skip_lines();
    bool is_negated = false;
    while (take_word("!")) is_negated = !is_negated;
    const Verdict verdict = plain_command(live);
    while (redirection(live)) continue;
    return verdict ? Verdict(*verdict != is_negated) : verdict;
  }

  Verdict plain_command(bool live) {
    if (rest().starts_with("((")) return calculation(live);
    if (take_word("[[")) return double_brackets(live);
    if (take("(") || take_word("{")) {
      const Verdict verdict = commands(live);
      if (!take(")")) take_word("}");
      return verdict;
    }
    if (take_word("if")) {
      conditional(live);
    } else if (take_word("case")) {
      selection(live);
    } else if (take_word("for")) {
      loop(live);
    } else if (take_word("while") || take_word("until")) {
      // These read arguments or wait for something, and the script is given neither.
      commands(false);
      loop_body(false);
    } else if (take_word("function")) {
      define(std::string(next_word()));
    } else {
      return simple_command(live);
    }
    return {};
  }

  Verdict calculation(bool live) {
    const size_t start = std::exchange(at_, end_of_shell_brackets(text_, at_));
    if (!live) return {};
    std::string_view inside = std::string_view(text_).substr(start + 2, at_ - start - 2);
    if (inside.ends_with("))")) inside.remove_suffix(2);
    const std::string name(trimmed(inside.substr(0, inside.find('='))));
    if (is_name(name) && contains(inside, "=") && !contains(inside, "==")) {
      variables_.values[name] = {variables_.arithmetic(after(inside, "="))};
      return true;
    }
    const auto value = as_number(variables_.arithmetic(inside));
    return value ? Verdict(*value != 0) : Verdict();
  }

  Verdict double_brackets(bool live) {
    Words words;
    while (skip_lines(), at_ < text_.size() && !take_word("]]")) {
      std::string_view word = next_word();
      if (word.empty()) {
        word = rest().substr(0, rest().starts_with("&&") || rest().starts_with("||") ? 2 : 1);
        at_ += word.size();
      }
      if (live) words.push_back(variables_.joined(word));
    }
    if (words.size() == 2 && words[0] == "-v") return variables_.values.contains(words[1]);
    return shell_test(words);
  }

  void conditional(bool live) {
    const size_t start = at_;
    bool is_guessed = false;
    do {
      const Verdict verdict = commands(live);
      is_guessed = is_guessed || (live && !verdict);
      take_word("then");
      commands(live && verdict == true);
      live = live && verdict != true;
    } while (take_word("elif"));
    if (take_word("else")) commands(live);
    take_word("fi");
    if (is_guessed) warn_of_guess(start);
  }

  void selection(bool live) {
    const size_t start = at_;
    const std::string_view word = next_word();
    const std::string subject = live ? variables_.joined(word) : "";
    const bool is_guessed = contains(subject, "$(");
    skip_lines();
    take_word("in");
    while (skip_lines(), at_ < text_.size() && !take_word("esac")) {
      take("(");
      bool matches = false;
      do {
        const std::string_view pattern = next_word();
        matches = matches || (live && matches_pattern(subject, variables_.joined(pattern)) == true);
      } while (take("|"));
      if (!take(")")) break;
      commands(matches);
      live = live && !matches;
      take(";;");
    }
    if (is_guessed) warn_of_guess(start);
  }

  // Only branches that set something could have mattered.
  void warn_of_guess(size_t start) {
    const std::string_view branches = after(std::string_view(text_).substr(start, at_ - start), "\n");
    if (!contains(branches, "=") && !contains(branches, " --")) return;
    const std::string_view condition = std::string_view(text_).substr(start, 60);
    state_.script.warnings.push_back(
        {Warning::Code::kAssumed,
         fmt::format("{}: only running it would decide `{}`, which is taken as false", state_.file,
                     trimmed(condition.substr(0, condition.find_first_of(";\n"))))});
  }

  void loop(bool live) {
    const std::string name(next_word());
    if (rest().starts_with("((")) at_ = end_of_shell_brackets(text_, at_);
    Words values;
    if (take_word("in")) {
      while (!peek_word().empty()) add_fields(next_word(), live, values);
    } else if (name.empty()) {
      values = {"$(...)"};
    }
    skip_separators();
    const size_t body = at_;
    if (!live || values.empty()) return loop_body(false);
    for (std::string& value : values) {
      at_ = body;
      variables_.values[name] = {std::move(value)};
      loop_body(true);
    }
  }

  void loop_body(bool live) {
    take_word("do");
    commands(live);
    take_word("done");
  }

  void define(const std::string& name) {
    if (take("(")) take(")");
    skip_lines();
    const size_t start = at_;
    if (!take_word("{")) return;
    commands(false);
    take_word("}");
    variables_.spend(at_ - start);
    state_.functions[name] = text_.substr(start, at_ - start);
  }

  bool redirection(bool live) {
    skip_blanks();
    const size_t mark = rest().starts_with("&>") || rest().find_first_of("012") == 0 ? 1 : 0;
    if (rest().substr(mark, 1) != "<" && rest().substr(mark, 1) != ">") return false;
    const bool is_document = rest().starts_with("<<") && !rest().starts_with("<<<");
    at_ = std::min(text_.find_first_not_of("<>&-", at_ + mark), text_.size());
    skip_blanks();
    if (rest().starts_with('(')) at_ = end_of_shell_brackets(text_, at_);
    const std::string_view target = next_word();
    if (is_document) awaited_documents_.emplace_back(target, live);
    return true;
  }

  void add_fields(std::string_view word, bool live, Words& words) {
    if (!live) return;
    for (std::string& field : variables_.fields(word)) words.push_back(std::move(field));
  }

  // Returns false if the word is not NAME=VALUE, NAME+=VALUE or either with an array.
  bool assignment(std::string_view word, bool live) {
    std::string name(word.substr(0, word.find('=')));
    const bool appends = name.ends_with('+');
    if (appends) name.pop_back();
    if (!contains(word, "=") || !is_name(name)) return false;
    Words values;
    const bool is_array = word.ends_with('=') && rest().starts_with('(') && take("(");
    while (is_array && (skip_lines(), !peek_word().empty())) add_fields(next_word(), live, values);
    if (is_array) take(")");
    if (!live) return true;
    if (!is_array) values = {variables_.joined(after(word, "="))};
    Words& held = variables_.values[name];
    if (!appends) held.clear();
    if (is_array || held.empty()) {
      held.insert(held.end(), values.begin(), values.end());
    } else {
      held[0] += values[0];
    }
    return true;
  }

  Verdict simple_command(bool live) {
    Words words;
    bool is_declaration = true;  // So far there are only assignments, or `export` and the like.
    bool is_test = false;
    while (true) {
      if (redirection(live)) continue;
      const std::string_view word = next_word();
      if (word.empty()) break;
      if (is_declaration &&
          (is_among(word, {"export", "declare", "local", "readonly", "typeset", "env", "-a", "-r", "-x", "-i"}) ||
           assignment(word, live)))
        continue;
      if (std::exchange(is_declaration, false)) {
        if (is_name(word) && (skip_blanks(), rest().starts_with("()"))) return define(std::string(word)), Verdict();
        is_test = word == "[" || word == "test";
      }
      if (is_test && live) words.push_back(variables_.joined(word));
      if (!is_test) add_fields(word, live, words);
    }
    return words.empty() ? Verdict(true) : perform(std::move(words));
  }

  Verdict perform(Words words) {
    const std::string program = words[0];
    if (is_among(program, {":", "true", "false"})) return program != "false";
    if (program == "[" || program == "test")
      return shell_test({words.begin() + 1, words.end() - (program == "[" && words.size() > 1 ? 1 : 0)});
    if (program == "unset") {
      for (const std::string& name : words) variables_.values.erase(name);
    } else if (program == "let" && words.size() > 1) {
      ShellReader("((" + words[1] + "))", state_).run();
    } else if (program == "eval") {
      ShellReader(fmt::format("{}", fmt::join(words.begin() + 1, words.end(), " ")), state_).run();
    } else if (state_.functions.contains(program)) {
      call(words);
    } else if (!is_among(program, {"echo", "printf"})) {
      launch(std::move(words));
    }
    return {};
  }

  void call(const Words& words) {
    constexpr size_t kArguments = 16;
    std::map<std::string, Words> outer;
    for (size_t i = 1; i <= kArguments; ++i) {
      outer.insert(variables_.values.extract(std::to_string(i)));
      if (i < words.size()) variables_.values[std::to_string(i)] = {words[i]};
    }
    ShellReader(state_.functions[words[0]], state_).run();
    for (size_t i = 1; i <= kArguments; ++i) variables_.values.erase(std::to_string(i));
    variables_.values.merge(outer);
  }

  // In `srun ... bash -c "COMMANDS"`, each of those commands is launched by the words before it.
  void launch(Words words) {
    std::vector<Words>& all = state_.script.commands;
    const auto shell = std::ranges::adjacent_find(words, [](const std::string& name, const std::string& flag) {
      return name.ends_with("sh") && flag.starts_with('-') && !flag.starts_with("--") && contains(flag, "c");
    });
    if (words.end() - shell < 3) return all.push_back(std::move(words));
    const size_t first = all.size();
    ShellReader(shell[2], state_).run();
    for (size_t i = first; i < all.size(); ++i) {
      for (auto word = words.begin(); word != shell; ++word) variables_.spend(word->size());
      all[i].insert(all[i].begin(), words.begin(), shell);
    }
  }

  const std::string text_;
  ShellState& state_;
  ShellVariables& variables_;
  size_t at_ = 0;
  std::vector<std::pair<std::string, bool>> awaited_documents_;  // Each delimiter, and whether its command is live.
};

}  // namespace

Script follow_script(const std::string& text, const std::string& file, std::map<std::string, Words> variables) {
  ShellState state{file, ShellVariables(file)};
  state.variables.values = std::move(variables);
  ShellReader(text, state).run();
  state.script.variables = std::move(state.variables.values);
  return std::move(state.script);
}

}  // namespace gradwire::jobs
