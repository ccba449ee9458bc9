#include "io/quantities.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <vector>

#include "sim/error.h"

namespace gradwire {
namespace {

struct Reading {
  double number;
  std::string unit;
};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A comma counts only between groups of three digits: "1,5" could be one and a half.
bool separates_thousands(std::string_view text, size_t at) {
  const auto digit_at = [&](size_t i) { return i < text.size() && is_digit(text[i]); };
  return at > 0 && digit_at(at - 1) && digit_at(at + 1) && digit_at(at + 2) && digit_at(at + 3) && !digit_at(at + 4);
}

Reading split(std::string_view text, const char* example) {
  std::string compact;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_separator = (text[at] == ',' || text[at] == '_') && separates_thousands(text, at);
    if (!is_separator && (text[at] != ' ' || !compact.empty())) compact += text[at];
  }
  double number = 0;
  const char* last = compact.data() + compact.size();
  const auto [end, error] = std::from_chars(compact.data(), last, number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) {
    throw InputError(fmt::format("it must start with a number that is not negative, as in \"{}\"", example));
  }
  std::string unit(end, last);
  std::erase(unit, ' ');
  return {number, unit};
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

// "", "k", "Gi" and the like.
std::optional<double> prefix_factor(std::string_view prefix, double plain_base) {
  const std::string name = lower(prefix);
  if (name.empty()) return 1;
  const size_t power = std::string_view("kmgtp").find(name[0]);
  if (power == std::string_view::npos || (name.size() > 1 && name.substr(1) != "i")) return std::nullopt;
  return std::pow(name.size() > 1 ? 1024 : plain_base, power + 1);
}

bool remove_suffix(std::string& text, std::initializer_list<std::string_view> suffixes) {
  for (const std::string_view suffix : suffixes) {
    if (!lower(text).ends_with(suffix)) continue;
    text.resize(text.size() - suffix.size());
    return true;
  }
  return false;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

Bytes parse_bytes(std::string_view text) {
  auto [number, unit] = split(text, "1GiB");
  // All in lower case, "gb" is a careless "GB"; "Gb" is gigabits.
  if (unit.size() == 2 && unit.back() == 'b' && unit != lower(unit)) {
    throw InputError(fmt::format("{} counts bits; write {}B or {}iB for bytes", unit, unit[0], unit[0]));
  }
  const bool names_bytes = remove_suffix(unit, {"bytes", "byte", "b"});
  const std::optional<double> factor = prefix_factor(unit, names_bytes ? 1000 : 1024);
  if (!factor) throw InputError("that is not a size; write it as \"1GiB\" or \"100MB\"");
  if (number * *factor > 0x1p60) throw InputError("that is above the limit of 1 EiB");
  return Bytes(1) * (number * *factor);
}

Rate parse_rate(std::string_view text) {
  auto [number, unit] = split(text, "100Gb/s");
  const bool per_second = remove_suffix(unit, {"/s", "/sec", "ps"});
  const bool in_bytes = remove_suffix(unit, {"bytes", "byte"}) || (unit.ends_with('B') && remove_suffix(unit, {"b"}));
  const bool in_bits = !in_bytes && remove_suffix(unit, {"bits", "bit", "b"});
  const std::optional<double> factor = prefix_factor(unit, 1000);
  if (!per_second || !(in_bytes || in_bits) || !factor) {
    throw InputError(fmt::format("a rate needs bits or bytes a second; write \"{0:g}Gb/s\" or \"{0:g}GB/s\"", number));
  }
  return Rate(number * *factor / (in_bits ? 8 : 1));
}

double parse_seconds(std::string_view text) {
  const auto [number, unit] = split(text, "2us");
  constexpr double kDay = 86400;
  const std::initializer_list<std::pair<std::string_view, double>> units{
      {"ns", 1e-9}, {"us", 1e-6},  {"\u00b5s", 1e-6},  {"\u03bcs", 1e-6},      {"ms", 1e-3}, {"s", 1},
      {"sec", 1},   {"second", 1}, {"min", 60},        {"minute", 60},         {"h", 3600},  {"hour", 3600},
      {"d", kDay},  {"day", kDay}, {"week", 7 * kDay}, {"year", 365.25 * kDay}};
  for (const auto& [name, factor] : units) {
    if (lower(unit) == name || (name.size() > 2 && lower(unit) == std::string(name) + "s")) return number * factor;
  }
  throw InputError(fmt::format("a time needs a unit (ns, us, ms, s, min, h, days); write it as \"{:g}us\"", number));
}

double parse_count(std::string_view text) {
  const auto [number, unit] = split(text, "300B");
  const std::optional<double> factor = prefix_factor(lower(unit) == "b" ? "g" : unit, 1000);
  if (!factor && (unit == "%" || unit == ":1"))
    throw InputError(fmt::format("write the number alone, without \"{}\"", unit));
  if (!factor) throw InputError("that is not a number; write it as 512, \"1e9\" or \"300B\"");
  return number * *factor;
}

std::string simplified(std::string_view name) {
  std::string result = lower(name);
  std::erase_if(result, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return result;
}

std::string suggestion(std::string_view name, std::span<const std::string> known) {
  const std::string wanted = simplified(name.substr(0, 200));
  const std::string* nearest = nullptr;
  size_t least = 2 * (wanted.size() / 3 + 2);
  std::string choices;
  for (const std::string& candidate : known) {
    const std::string simple = simplified(candidate);
    // In half edits. A name cut short is nearest, and of equal edits a wrong letter is likelier than one too many.
    size_t distance = 2 * edit_distance(wanted, simple) + (wanted.size() == simple.size() ? 0 : 1);
    if (wanted.size() > 2 && simple.find(wanted) != std::string::npos)
      distance = std::min<size_t>(distance, simple.starts_with(wanted) ? 1 : 4);
    if (distance < least) least = distance, nearest = &candidate;
    choices += (choices.empty() ? "" : ", ") + candidate;
  }
  if (nearest == nullptr) return "use one of " + choices;
  const std::string question = fmt::format("did you mean \"{}\"?", *nearest);
  return choices.size() > 120 ? question : fmt::format("{} (one of {})", question, choices);
}

}  // namespace gradwire
