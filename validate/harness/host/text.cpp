#include "host/text.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <iterator>

#include "host/error.h"

namespace probe {
namespace {

[[noreturn]] void reject(const std::string& text, const std::string& what, const std::string& expected) {
  throw BadInput(what + ": '" + text + "' is not " + expected);
}

// A comma or an underscore counts only between groups of three digits: "1,5" could be one and a half.
std::string without_separators(const std::string& text) {
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  std::string compact;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool in_thousands =
        at > 0 && is_digit(at - 1) && is_digit(at + 1) && is_digit(at + 2) && is_digit(at + 3) && !is_digit(at + 4);
    if (!in_thousands || (text[at] != ',' && text[at] != '_')) compact += text[at];
  }
  return compact;
}

struct Quantity {
  double number;  // negative if there is none
  std::string unit;
};

Quantity split_quantity(const std::string& text) {
  const std::string compact = without_separators(text);
  char* end = nullptr;
  const double number = std::strtod(compact.c_str(), &end);
  std::string unit = end;
  unit.erase(std::remove(unit.begin(), unit.end(), ' '), unit.end());
  return {end != compact.c_str() && number >= 0 ? number : -1, unit};
}

// Takes off the first of the upper-case suffixes that the unit ends with, in either case.
bool remove_suffix(std::string& unit, const std::vector<std::string>& suffixes) {
  for (const std::string& suffix : suffixes) {
    if (unit.size() < suffix.size() || upper_case(unit.substr(unit.size() - suffix.size())) != suffix) continue;
    unit.resize(unit.size() - suffix.size());
    return true;
  }
  return false;
}

// For a unit that is only a prefix: "", "k", "Gi" and the like. Negative for any other, or beyond any real use.
double scaled(Quantity quantity, double plain_base) {
  constexpr double kLargest = 1e18;
  if (!quantity.unit.empty()) {
    const double base = remove_suffix(quantity.unit, {"I"}) ? 1024 : plain_base;
    const size_t power = std::string("KMGTP").find(upper_case(quantity.unit));
    if (quantity.unit.size() != 1 || power == std::string::npos) return -1;
    quantity.number *= std::pow(base, power + 1);
  }
  return quantity.number < kLargest ? quantity.number : -1;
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

std::string upper_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

std::string simplified(const std::string& name) {
  std::string letters;
  std::copy_if(name.begin(), name.end(), std::back_inserter(letters),
               [](char c) { return c != ' ' && c != '-' && c != '_'; });
  return upper_case(letters);
}

int parse_count(const std::string& text, const std::string& what, int minimum) {
  const double count = scaled(split_quantity(text), 1000);
  if (count < minimum || count > INT_MAX || count != std::floor(count)) {
    reject(text, what, "a whole number of at least " + std::to_string(minimum));
  }
  return static_cast<int>(count);
}

// A bare K, M or G is a power of 1024, as in nccl-tests. All in lower case, "gb" is a careless "GB"; "Gb" is bits.
int64_t parse_bytes(const std::string& text, const std::string& what) {
  Quantity size = split_quantity(text);
  const bool counts_bits = size.unit.size() == 2 && size.unit[1] == 'b' && size.unit[0] < 'a';
  const bool names_bytes = remove_suffix(size.unit, {"BYTES", "BYTE", "B"});
  const double bytes = scaled(size, names_bytes ? 1000 : 1024);
  if (bytes < 0 || counts_bits) reject(text, what, "a size such as 1024, 64KiB or 1GB");
  return std::llround(bytes);
}

double parse_bytes_per_second(const std::string& text, const std::string& what) {
  Quantity rate = split_quantity(text);
  const bool per_second = remove_suffix(rate.unit, {"/S", "/SEC", "PS"});
  const bool in_bytes = remove_suffix(rate.unit, {"BYTES", "BYTE"}) ||
                        (!rate.unit.empty() && rate.unit.back() == 'B' && remove_suffix(rate.unit, {"B"}));
  const bool in_bits = !in_bytes && remove_suffix(rate.unit, {"BITS", "BIT", "B"});
  const double bytes = scaled(rate, 1000) / (in_bits ? 8 : 1);
  if (!per_second || in_bytes == in_bits || bytes < 1) reject(text, what, "a rate such as 2Gb/s or 250MB/s");
  return bytes;
}

double parse_seconds(const std::string& text, const std::string& what) {
  constexpr double kWeek = 7 * 24 * 3600;
  const std::map<std::string, double> units = {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}};
  const Quantity time = split_quantity(text);
  const double seconds = units.count(time.unit) != 0 ? time.number * units.at(time.unit) : -1;
  if (seconds <= 0 || seconds > kWeek) reject(text, what, "a time such as 400ms, 30s or 5min, up to a week");
  return seconds;
}

size_t parse_name(const std::string& text, const std::string& what, const std::vector<std::string>& choices) {
  const auto is_meant = [&](const std::string& choice) { return simplified(choice) == simplified(text); };
  const auto meant = std::find_if(choices.begin(), choices.end(), is_meant);
  return parse_choice(meant != choices.end() ? *meant : text, what, choices);
}

size_t parse_choice(const std::string& text, const std::string& what, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) reject(text, what, "one of " + join(choices));
  return found - choices.begin();
}

}  // namespace probe
