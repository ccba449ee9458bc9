#include "host/json.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "host/error.h"

namespace probe {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json document() {
    Json result = value(0);
    skip_space();
    if (at_ < text_.size()) fail("the end of the file");
    return result;
  }

 private:
  static constexpr int kMaxDepth = 100;

  [[noreturn]] void fail(const std::string& expected) const {
    const auto line = 1 + std::count(text_.begin(), text_.begin() + at_, '\n');
    throw BadInput("not JSON: expected " + expected + " on line " + std::to_string(line));
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool accept(std::string_view token) {
    skip_space();
    if (text_.substr(at_, token.size()) != token) return false;
    at_ += token.size();
    return true;
  }

  void expect(const std::string& token) {
    if (!accept(token)) fail("'" + token + "'");
  }

  Json value(int depth) {
    if (depth > kMaxDepth) fail("less nesting");
    if (accept("{")) return object(depth);
    if (accept("[")) return array(depth);
    if (accept("\"")) return string();
    if (accept("true")) return true;
    if (accept("false")) return false;
    if (accept("null")) return {};
    return number();
  }

  Json::Object object(int depth) {
    Json::Object members;
    if (accept("}")) return members;
    do {
      expect("\"");
      std::string key = string();
      expect(":");
      members.emplace_back(std::move(key), value(depth + 1));
    } while (accept(","));
    expect("}");
    return members;
  }

  Json::Array array(int depth) {
    Json::Array items;
    if (accept("]")) return items;
    do {
      items.push_back(value(depth + 1));
    } while (accept(","));
    expect("]");
    return items;
  }

  double number() {
    const std::string token(text_.substr(at_, text_.find_first_not_of("+-.0123456789eE", at_) - at_));
    char* end = nullptr;
    const double result = std::strtod(token.c_str(), &end);
    if (token.empty() || *end != '\0') fail("a value");
    at_ += token.size();
    return result;
  }

  char next_in_string() {
    if (at_ == text_.size()) fail("a closing quote");
    return text_[at_++];
  }

  std::string string() {
    std::string result;
    for (char c = next_in_string(); c != '"'; c = next_in_string()) result += c == '\\' ? escape() : std::string(1, c);
    return result;
  }

  std::string escape() {
    const char code = next_in_string();
    if (code == 'u') return code_point();
    const size_t index = std::string_view("\"\\/bfnrt").find(code);
    if (index == std::string_view::npos) fail("a known escape");
    return {"\"\\/\b\f\n\r\t"[index]};
  }

  unsigned four_hex_digits() {
    std::string digits;
    while (digits.size() < 4) {
      digits += next_in_string();
      if (std::isxdigit(static_cast<unsigned char>(digits.back())) == 0) fail("four hex digits");
    }
    return std::stoul(digits, nullptr, 16);
  }

  std::string code_point() {
    unsigned code = four_hex_digits();
    if (code >> 10 == 0xD800 >> 10) {  // the first half of a surrogate pair
      expect("\\u");
      code = 0x10000 + ((code & 0x3FF) << 10) + (four_hex_digits() & 0x3FF);
    }
    if (code < 0x80) return {static_cast<char>(code)};
    const int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    std::string utf8{static_cast<char>(0xFF80 >> trailing | code >> 6 * trailing)};
    for (int i = trailing - 1; i >= 0; --i) utf8 += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
    return utf8;
  }

  std::string_view text_;
  size_t at_ = 0;
};

template <class Value>
std::string formatted(const char* format, Value value) {
  std::array<char, 32> buffer{};
  std::snprintf(buffer.data(), buffer.size(), format, value);
  return buffer.data();
}

std::string dump_number(double number) {
  if (!std::isfinite(number)) return "null";
  const bool whole = number == std::floor(number) && std::abs(number) < 1e18;
  return formatted(whole ? "%.0f" : "%.6g", number);
}

std::string dump_string(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? formatted("\\u%04x", c) : std::string(1, c);
  }
  return result + '"';
}

}  // namespace

Json Json::parse(std::string_view text) { return Parser(text).document(); }

std::string Json::dump() const {
  if (const auto* flag = as<bool>()) return *flag ? "true" : "false";
  if (const auto* number = as<double>()) return dump_number(*number);
  if (const auto* text = as<std::string>()) return dump_string(*text);
  std::string body;
  if (const auto* items = as<Array>()) {
    for (const Json& item : *items) body += (body.empty() ? "" : ",") + item.dump();
    return '[' + body + ']';
  }
  if (const auto* members = as<Object>()) {
    for (const auto& [key, value] : *members) body += (body.empty() ? "" : ",") + dump_string(key) + ':' + value.dump();
    return '{' + body + '}';
  }
  return "null";
}

const Json* Json::find(std::string_view path) const {
  const auto* members = as<Object>();
  if (members == nullptr) return nullptr;
  const size_t dot = path.find('.');
  for (const auto& [key, value] : *members) {
    if (key == path.substr(0, dot)) return dot == std::string_view::npos ? &value : value.find(path.substr(dot + 1));
  }
  return nullptr;
}

}  // namespace probe
