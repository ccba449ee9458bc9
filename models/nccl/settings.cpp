#include "models/nccl/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "sim/error.h"

namespace gradwire::nccl {

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

std::vector<std::string_view> split_at(char separator, std::string_view text) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + 1));
  }
  return parts;
}

Settings::Settings(int version, const std::map<std::string, std::string>& environment) : version_(version) {
  for (const auto& [name, value] : environment) variables_[name] = {value};
}

void Settings::set_default(const std::string& name, const std::string& value) {
  variables_.try_emplace(name, Variable{.value = value, .was_read = true});
}

std::optional<std::string> Settings::text(std::string_view name) const {
  const auto found = variables_.find(name);
  if (found == variables_.end()) return std::nullopt;
  found->second.was_read = true;
  return found->second.value;
}

void Settings::fail(std::string_view name, const std::string& advice) const {
  throw InputError(fmt::format("nccl.env.{}", name), fmt::format("\"{}\"", text(name).value_or("")), advice);
}

int64_t Settings::integer(std::string_view name, int64_t fallback, int64_t low, int64_t high) const {
  const std::optional<std::string> written = text(name);
  if (!written) return fallback;
  char* end = nullptr;
  const int64_t value = std::strtoll(written->c_str(), &end, 0);
  if (written->empty() || *end != '\0' || value < low || value > high) {
    fail(name, fmt::format("use a whole number from {} to {}, without a unit", low, high));
  }
  return value;
}

std::optional<Distance> Settings::level(std::string_view name) const {
  const std::optional<std::string> written = text(name);
  if (!written) return std::nullopt;
  const std::string word = upper_case(*written);
  if (word == "LOC" || word == "NVL" || word == "NVB" || word == "C2C") return Distance::kNvl;
  if (word == "PIX" || word == "PXB" || word == "P2C") return Distance::kPix;
  if (word == "PXN") return Distance::kPxn;
  if (word == "PHB") return Distance::kPhb;
  if (word == "SYS") return Distance::kSys;
  if (word.empty() || word.find_first_not_of("0123456789") != std::string::npos)
    fail(name, "use LOC, NVL, NVB, C2C, PIX, PXB, P2C, PXN, PHB or SYS");
  // NCCL still accepts its old scale: LOC, PIX, PXB, PHB, and SYS for any greater number.
  constexpr std::array kOldScale{Distance::kNvl, Distance::kPix, Distance::kPix, Distance::kPhb, Distance::kSys};
  return kOldScale.at(std::min<size_t>(std::strtoull(word.c_str(), nullptr, 10), kOldScale.size() - 1));
}

bool Settings::is_level_loc(std::string_view name) const {
  const std::string word = upper_case(text(name).value_or(""));
  return word == "LOC" || (!word.empty() && word.find_first_not_of('0') == std::string::npos);
}

std::vector<std::string> Settings::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables_) {
    if (!variable.was_read) names.push_back(name);
  }
  return names;
}

}  // namespace gradwire::nccl
