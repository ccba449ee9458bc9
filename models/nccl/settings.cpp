#include "models/nccl/settings.h"

#include <fmt/core.h>

#include <cctype>
#include <cstdlib>

#include "sim/error.h"

namespace gradwire::nccl {

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return result;
}

Settings::Settings(int version, const std::map<std::string, std::string>& environment) : version_(version) {
  for (const auto& [name, value] : environment) variables_[name] = {value};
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
  // The numbers are those of NCCL's old scale, which it still accepts.
  if (word == "LOC" || word == "NVL" || word == "NVB" || word == "0") return Distance::kNvl;
  if (word == "PIX" || word == "PXB" || word == "1" || word == "2") return Distance::kPix;
  if (word == "PXN") return Distance::kPxn;
  if (word == "PHB" || word == "3") return Distance::kPhb;
  if (word == "SYS" || word == "4" || word == "5") return Distance::kSys;
  fail(name, "use LOC, NVL, PIX, PXB, PHB or SYS");
}

std::vector<std::string> Settings::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables_) {
    if (!variable.was_read) names.push_back(name);
  }
  return names;
}

}  // namespace gradwire::nccl
