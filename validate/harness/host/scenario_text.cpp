#include "host/scenario_text.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>

#include "host/error.h"

namespace probe {
namespace {

constexpr int kDeepestNesting = 64;

// Where the string or comment that begins at `at` ends; `at` itself if none begins there.
size_t end_of_literal(const std::string& text, size_t at) {
  if (text[at] == '#' || text.compare(at, 2, "//") == 0) return std::min(text.find_first_of("\r\n", at), text.size());
  if (text.compare(at, 2, "/*") == 0) return std::min(text.find("*/", at + 2), text.size() - 2) + 2;
  if (text[at] != '"') return at;
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return std::min(at + 1, text.size());
}

// The parser knows the other two kinds of comment. Blanks keep the lines and columns of its errors right.
void blank_hash_comments_and_trailing_commas(std::string& text) {
  size_t previous = 0;
  for (size_t at = 0; at < text.size();) {
    const char mark = text[at];
    const size_t end = end_of_literal(text, at);
    if (mark == '#') std::fill_n(&text[at], end - at, ' ');
    if ((mark == '}' || mark == ']') && text[previous] == ',') text[previous] = ' ';
    if (mark == '"' || (end == at && std::isspace(static_cast<unsigned char>(mark)) == 0)) previous = at;
    at = std::max(end, at + 1);
  }
}

}  // namespace

Json parse_scenario_text(std::string text) {
  if (text.find('\0') != std::string::npos) throw BadInput("not JSON: it holds a NUL byte; save it as UTF-8");
  blank_hash_comments_and_trailing_commas(text);
  std::vector<std::set<std::string>> open_objects;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepestNesting) throw BadInput("nested deeper than the limit of " + std::to_string(kDeepestNesting));
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw BadInput("the key " + parsed.dump() + " appears twice in one object; keep one");
    }
    return true;
  };
  try {
    return Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string message = error.what();
    throw BadInput("not JSON: " + message.substr(message.find("] ") + 2));
  }
}

}  // namespace probe
