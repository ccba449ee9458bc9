#include "io/import/jobs/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/import/words.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

constexpr size_t kMostSettings = 50'000;
constexpr double kLargestSetting = 1e15;
// So that the product of a few cannot overflow.
constexpr int64_t kLargestCount = 1 << 24;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool is_absent(const Setting& setting) {
  return !setting.values.empty() && is_one_of(setting.values[0], {"None", "null", "Null", "NULL", "~", "auto", ""});
}

const std::string& known_value(const Setting& setting) {
  if (setting.values.empty()) refuse(setting, "it needs a value");
  if (is_unresolved(setting.values[0]))
    refuse(setting, "the files do not tell this, and nothing is run to find out; set a variable with --var NAME=VALUE");
  return setting.values[0];
}

std::optional<std::string> calculated(std::string_view function, const Words& arguments) {
  if (arguments.size() != 2) return {};
  const auto left = as_number(trimmed(arguments[0]));
  const auto right = as_number(trimmed(arguments[1]));
  if (!left || !right) return {};
  if (is_one_of(function, {"multiply", "mul"})) return fmt::format("{}", *left * *right);
  if (is_one_of(function, {"sum", "add"})) return fmt::format("{}", *left + *right);
  if (*right == 0) return {};
  if (is_one_of(function, {"int_div", "divide_floor", "floor_div"}))
    return fmt::format("{}", std::floor(*left / *right));
  if (is_one_of(function, {"divide_ceil", "ceil_div"})) return fmt::format("{}", std::ceil(*left / *right));
  return {};
}

// `owner` is the setting in whose value the reference stands.
std::optional<std::string> referred_to(std::string_view reference, std::string owner, const Settings& settings) {
  const auto value_of = [&](const std::string& name) -> std::optional<std::string> {
    const auto found = settings.all().find(lower_case(name));
    if (found == settings.all().end() || found->second.values.empty() || is_unresolved(found->second.values[0]))
      return {};
    return found->second.values[0];
  };
  if (const size_t colon = reference.find(':'); colon != std::string_view::npos) {
    const std::string_view function = reference.substr(0, colon);
    const Words arguments = split(reference.substr(colon + 1), ",");
    if (arguments.empty()) return {};
    if (function == "oc.decode") return arguments[0];
    if (function != "oc.env") return calculated(function, arguments);
    if (auto value = value_of("env." + arguments[0]); value || arguments.size() == 1) return value;
    return std::string(trimmed(arguments[1], " '\""));
  }
  if (!reference.starts_with('.')) return value_of(std::string(reference));
  for (; reference.starts_with('.'); reference.remove_prefix(1))
    owner.resize(contains(owner, ".") ? owner.rfind('.') : 0);
  return value_of(owner + (owner.empty() ? "" : ".") + std::string(reference));
}

}  // namespace

void refuse(const Setting& setting, const std::string& advice) {
  throw InputError({.key = setting.name,
                    .value = setting.values.empty() ? "" : quoted_excerpt(setting.values[0]),
                    .advice = advice,
                    .origin = setting.origin.file});
}

void Settings::set(std::string_view name, Words values, const Origin& origin) {
  std::string plain = lower_case(name);
  std::ranges::replace(plain, '-', '_');
  const auto found = settings_.find(plain);
  if (found != settings_.end() && found->second.origin.source > origin.source) return;
  if (settings_.size() >= kMostSettings)
    throw InputError(fmt::format("{}: more than the limit of {} settings", origin.file, kMostSettings));
  settings_[plain] = {plain, std::move(values), origin};
}

void Settings::add(const Settings& others) {
  for (const auto& [name, setting] : others.settings_) set(name, setting.values, setting.origin);
}

const Setting* Settings::find(const Names& names) const {
  const Setting* best = nullptr;
  const auto consider = [&](std::string_view name) {
    const auto found = settings_.find(name);
    if (found == settings_.end() || is_absent(found->second)) return;
    if (best == nullptr || found->second.origin.source > best->origin.source) best = &found->second;
  };
  for (const std::string_view name : names) {
    consider(name);
    for (const std::string& section : sections_) consider(section + std::string(name));
  }
  return best;
}

bool Settings::has_section(std::string_view prefix) const {
  const auto next = settings_.lower_bound(prefix);
  return next != settings_.end() && next->first.starts_with(prefix);
}

std::optional<double> Settings::number(const Names& names) const {
  const Setting* setting = find(names);
  if (setting == nullptr) return {};
  // Megatron-DeepSpeed prints some as lists of one.
  const std::optional<double> value = as_number(trimmed(known_value(*setting), "[] "));
  if (!value || std::abs(*value) > kLargestSetting) refuse(*setting, "use a plain number");
  return value;
}

std::optional<int64_t> Settings::integer(const Names& names) const {
  const std::optional<double> value = number(names);
  if (!value) return {};
  if (*value != std::floor(*value)) refuse(*find(names), "use a whole number");
  return static_cast<int64_t>(*value);
}

std::optional<int64_t> Settings::count(const Names& names) const {
  const std::optional<int64_t> value = integer(names);
  if (value && (*value < 1 || *value > kLargestCount))
    refuse(*find(names), fmt::format("use a whole number from 1 to {}", kLargestCount));
  return value;
}

std::optional<int64_t> Settings::count_if_known(const Names& names) const {
  const Setting* setting = find(names);
  const double value = setting == nullptr || setting->values.empty() ? 0 : as_number(setting->values[0]).value_or(0);
  if (value < 1 || value > kLargestCount || value != std::floor(value)) return {};
  return static_cast<int64_t>(value);
}

bool Settings::flag(const Names& names, bool fallback) const {
  const Setting* setting = find(names);
  if (setting == nullptr) return fallback;
  const std::string word = setting->values.empty() ? "true" : lower_case(trimmed(setting->values[0], " (),"));
  if (is_one_of(word, {"false", "no", "off", "0", "n", "f", "none"})) return false;
  // On a command line, what follows a switch need not be its value.
  if (setting->origin.source == Source::kCommand || is_one_of(word, {"true", "yes", "on", "1", "y", "t"})) return true;
  known_value(*setting);
  refuse(*setting, "use true or false");
}

std::string Settings::text(const Names& names, std::string_view fallback) const {
  const Setting* setting = find(names);
  if (setting == nullptr) return std::string(fallback);
  return setting->values.empty() ? "true" : lower_case(trimmed(known_value(*setting)));
}

Words Settings::list(const Names& names) const {
  const Setting* setting = find(names);
  return setting == nullptr ? Words()
                            : split(lower_case(fmt::format("{}", fmt::join(setting->values, " "))), " ,[]()'\"");
}

void resolve_references(Settings& settings) {
  constexpr int kLongestChain = 16;
  constexpr size_t kLongestValue = 4096;
  bool has_changed = true;
  for (int round = 0; round < kLongestChain && std::exchange(has_changed, false); ++round) {
    for (const auto& [name, setting] : settings.all()) {
      if (setting.values.size() != 1 || setting.values[0].size() > kLongestValue) continue;
      std::string value = setting.values[0];
      // The last to open holds no other.
      const size_t open = value.rfind("${");
      const size_t close = value.find('}', open);
      if (close == std::string::npos) continue;
      const auto found = referred_to(trimmed(value.substr(open + 2, close - open - 2)), name, settings);
      if (!found) continue;
      settings.set(name, {value.replace(open, close + 1 - open, *found)}, Origin(setting.origin));
      has_changed = true;
    }
  }
}

}  // namespace gradwire::jobs
