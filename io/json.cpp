#include "io/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "io/files.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kDeepestNesting = 64;
constexpr size_t kMostKeys = 4096;
constexpr size_t kLargestJson = size_t{256} << 20;

// Where the string or comment that begins at `at` ends; `at` itself if none begins there.
size_t end_of_literal(std::string_view text, size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with('#') || rest.starts_with("//")) return std::min(text.find_first_of("\r\n", at), text.size());
  if (rest.starts_with("/*")) return std::min(text.find("*/", at + 2), text.size() - 2) + 2;
  if (!rest.starts_with('"')) return at;
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return std::min(at + 1, text.size());
}

// Goes over a text before the parser does: blanks out the comments that begin with # and the commas before a closing
// bracket, and refuses a repeated key, which the parser would let pass, and what would take it too long.
class JsonPreparer {
 public:
  JsonPreparer(std::string& text, const std::string& origin) : text_(text), origin_(origin) {}

  void run() {
    for (size_t at = 0; at < text_.size();) {
      const size_t end = end_of_literal(text_, at);
      if (text_[at] == '#') std::fill_n(&text_[at], end - at, ' ');
      if (text_[at] == '"') string_ = std::string_view(text_).substr(at, end - at);
      if (text_[at] == '"' || (end == at && std::isspace(static_cast<unsigned char>(text_[at])) == 0)) take(at);
      at = std::max(end, at + 1);
    }
  }

 private:
  void take(size_t at) {
    const char mark = text_[at];
    if (mark == '{' || mark == '[') open_.emplace_back();
    if (open_.size() > kDeepestNesting) fail(at, fmt::format("nested deeper than the limit of {}", kDeepestNesting));
    if ((mark == '}' || mark == ']') && !open_.empty()) {
      open_.pop_back();
      if (text_[previous_] == ',' && follows_value_) text_[previous_] = ' ';
    }
    if (mark == ':' && text_[previous_] == '"' && !open_.empty()) add_key(at);
    follows_value_ = text_[previous_] != '[' && text_[previous_] != '{';
    previous_ = at;
  }

  void add_key(size_t at) {
    const bool has_escapes = string_.find('\\') != std::string_view::npos;
    const std::string key = has_escapes ? Json::parse(string_, nullptr, false).dump() : std::string(string_);
    if (!open_.back().insert(key).second)
      fail(at, fmt::format("the key {} appears twice in one object; keep one", key.substr(0, 80)));
    if (open_.back().size() > kMostKeys)
      fail(at, fmt::format("an object has more than the limit of {} keys", kMostKeys));
  }

  [[noreturn]] void fail(size_t at, const std::string& reason) const {
    throw InputError(
        fmt::format("{}: line {}: {}", origin_, 1 + std::ranges::count(text_.substr(0, at), '\n'), reason));
  }

  std::string& text_;
  const std::string& origin_;
  std::vector<std::set<std::string>> open_;  // The keys in each bracket that is open.
  std::string_view string_;
  size_t previous_ = 0;
  bool follows_value_ = false;
};

std::string printable(std::string_view message) {
  std::string plain(message);
  std::ranges::replace_if(
      plain, [](unsigned char letter) { return letter > '~'; }, '?');
  return plain;
}

// From the last character that the parser read.
std::string advice_on(std::string_view message) {
  if (message.find("UTF-8") != std::string_view::npos) return "; save the file as UTF-8";
  if (message.find("\xe2'") != std::string_view::npos)
    return "; a word processor's quotes and dashes must be plain ones";
  if (message.find("\xc2'") != std::string_view::npos) return "; a no-break space must be a plain one";
  return message.find("invalid literal") != std::string_view::npos ? "; keys and text need double quotes" : "";
}

constexpr std::array kFileKeys{"from", "model", "cluster", "files", "topology", "file"};

void look_in_folder(Json& value, const std::filesystem::path& folder, const std::string& key) {
  if (value.is_string() && std::ranges::count(kFileKeys, key) > 0) {
    const std::filesystem::path beside = folder / value.get<std::string>();
    std::error_code ignored;
    if (std::filesystem::exists(beside, ignored) && (key == "files" || !std::filesystem::is_directory(beside, ignored)))
      value = beside.string();
  }
  if (!value.is_structured()) return;
  for (const auto& item : value.items()) look_in_folder(item.value(), folder, value.is_array() ? key : item.key());
}

}  // namespace

Json parse_json(std::string_view text, const std::string& origin) {
  if (text.size() > kLargestJson) throw InputError(origin + ": larger than the limit of 256 MiB");
  std::string utf8 = to_utf8(text);
  // The parser would take a NUL for the end, and drop what follows it.
  if (utf8.find('\0') != std::string::npos) {
    throw InputError(fmt::format("{}: holds a NUL byte, so it is not text; save it as UTF-8", origin));
  }
  JsonPreparer(utf8, origin).run();
  try {
    return Json::parse(utf8, nullptr, true, true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InputError(fmt::format("{}: not valid JSON: {}{}", origin,
                                 printable(message.substr(message.find("] ") + 2, 300)), advice_on(message)));
  }
}

Json read_json_file(const std::string& path) { return parse_json(read_file(path), path); }

void look_beside(Json& scenario, const std::string& path) {
  look_in_folder(scenario, std::filesystem::path(path).parent_path(), "");
}

std::string compact_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string pretty_json(const Json& value) { return value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

void apply_override(Json& document, std::string_view assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    throw InputError(fmt::format("\"{}\" is not an assignment; write it as cluster.nodes=4", assignment));
  }
  if (static_cast<size_t>(std::ranges::count(assignment.substr(0, equals), '.')) > kDeepestNesting)
    throw InputError(fmt::format("a key is nested deeper than the limit of {}", kDeepestNesting));
  Json* target = &document;
  for (std::string_view rest = assignment.substr(0, equals); !rest.empty();) {
    // The names of constants have dots of their own.
    const bool is_constant = assignment.substr(0, equals - rest.size()).ends_with("constants.");
    const std::string key(is_constant ? rest : rest.substr(0, rest.find('.')));
    rest.remove_prefix(std::min(rest.size(), key.size() + 1));
    const bool is_index = !key.empty() && key.size() < 9 && key.find_first_not_of("0123456789") == std::string::npos;
    if (target->is_array() && is_index && std::stoul(key) < target->size()) {
      target = &(*target)[std::stoul(key)];
    } else if (target->is_object() || target->is_null()) {
      target = &(*target)[key];
    } else {
      throw InputError(
          fmt::format("{}: there is no \"{}\" inside a {}; set the whole value", assignment, key, target->type_name()));
    }
  }
  const std::string_view value = assignment.substr(equals + 1);
  // As a number, the version 2.20 would become 2.2.
  const bool is_text = assignment.substr(0, equals).ends_with("version") && !value.starts_with('"');
  const bool is_json = Json::accept(value) || value.starts_with('{') || value.starts_with('[');
  *target = is_json && !is_text ? parse_json(value, std::string(assignment.substr(0, equals))) : Json(value);
}

std::vector<std::string> split_outside_json(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  int depth = 0;
  bool is_quoted = false;
  bool is_escaped = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    is_quoted ^= c == '"' && !is_escaped;
    is_escaped = c == '\\' && !is_escaped;
    if (!is_quoted) depth += int{c == '[' || c == '{'} - int{c == ']' || c == '}'};
    const bool is_sign =
        c == '+' && at + 1 < text.size() && std::isdigit(static_cast<unsigned char>(text[at + 1])) != 0;
    if (c == separator && depth == 0 && !is_quoted && !is_sign) {
      parts.emplace_back();
    } else if (c != ' ' || !parts.back().empty()) {
      parts.back() += c;
    }
  }
  return parts;
}

void merge_into(Json& base, const Json& changes) {
  if (!base.is_object() || !changes.is_object()) {
    base = changes;
    return;
  }
  for (const auto& [key, value] : changes.items()) merge_into(base[key], value);
}

}  // namespace gradwire
