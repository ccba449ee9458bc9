#include "host/text.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "host/error.h"

namespace probe {
namespace {

using Units = std::map<std::string, double>;

[[noreturn]] void reject(const std::string& text, const std::string& what, const std::string& expected) {
  throw BadInput(what + ": '" + text + "' is not " + expected);
}

// Negative if the text is not a number with one of the units.
double quantity(const std::string& text, const Units& units) {
  constexpr double kLargest = 1e18;
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (end == text.c_str()) return -1;
  const auto unit = units.find(*end == ' ' ? end + 1 : end);
  return unit != units.end() && number * unit->second < kLargest ? number * unit->second : -1;
}

}  // namespace

Environment process_environment() {
  Environment variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const size_t equals = text.find('=');
    variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string join(const std::vector<std::string>& parts, const std::string& separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += (i == 0 ? "" : separator) + parts[i];
  return text;
}

int parse_count(const std::string& text, const std::string& what, int minimum) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < minimum) {
    reject(text, what, "a whole number of at least " + std::to_string(minimum));
  }
  return count;
}

int64_t parse_bytes(const std::string& text, const std::string& what) {
  static const Units units = {{"", 1},         {"B", 1},        {"kB", 1e3},    {"KB", 1e3},
                              {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},   {"KiB", 0x1p10},
                              {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  const double bytes = quantity(text, units);
  if (bytes < 0) reject(text, what, "a size such as 1024, 64KiB or 1GB");
  return std::llround(bytes);
}

double parse_bytes_per_second(const std::string& text, const std::string& what) {
  static const Units units = {{"b/s", 1. / 8},    {"kb/s", 1e3 / 8}, {"Mb/s", 1e6 / 8}, {"Gb/s", 1e9 / 8},
                              {"Tb/s", 1e12 / 8}, {"B/s", 1},        {"kB/s", 1e3},     {"MB/s", 1e6},
                              {"GB/s", 1e9},      {"TB/s", 1e12},    {"KiB/s", 0x1p10}, {"MiB/s", 0x1p20},
                              {"GiB/s", 0x1p30}};
  const double rate = quantity(text, units);
  if (rate < 1) reject(text, what, "a rate such as 2Gb/s or 250MB/s");
  return rate;
}

double parse_seconds(const std::string& text, const std::string& what) {
  constexpr double kWeek = 7 * 24 * 3600;
  const double seconds = quantity(text, {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}});
  if (seconds <= 0 || seconds > kWeek) reject(text, what, "a time such as 400ms, 30s or 5min, up to a week");
  return seconds;
}

size_t parse_choice(const std::string& text, const std::string& what, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) reject(text, what, "one of " + join(choices));
  return found - choices.begin();
}

}  // namespace probe
