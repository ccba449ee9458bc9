#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topologies/link.h"

namespace gradwire::nccl {

constexpr int version_code(int major, int minor, int patch = 0) { return major * 10000 + minor * 100 + patch; }

// NCCL's version and environment variables. It notes which variables the models read, so that one without effect can
// be warned of. Names are given in full, and a bad value is an InputError.
class Settings {
 public:
  static constexpr int kNewestKnown = version_code(2, 30, 7);

  Settings() = default;
  Settings(int version, const std::map<std::string, std::string>& environment);

  // Whether this is release 2.minor.patch or a later one.
  bool since(int minor, int patch = 0) const { return version_ >= version_code(2, minor, patch); }

  // Sets a variable unless the user has, as a network plugin does.
  void set_default(const std::string& name, const std::string& value);

  std::optional<std::string> text(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback, int64_t low, int64_t high) const;
  bool flag(std::string_view name, bool fallback) const { return integer(name, fallback ? 1 : 0, 0, 2) != 0; }
  // The farthest that a variable such as NCCL_P2P_LEVEL allows, if it is set. LOC gives kNvl.
  std::optional<Distance> level(std::string_view name) const;
  bool is_level_loc(std::string_view name) const;

  [[noreturn]] void fail(std::string_view name, const std::string& advice) const;
  std::vector<std::string> unread() const;

 private:
  struct Variable {
    std::string value;
    mutable bool was_read = false;
  };

  int version_ = kNewestKnown;
  std::map<std::string, Variable, std::less<>> variables_;
};

std::string upper_case(std::string_view text);
std::vector<std::string_view> split_at(char separator, std::string_view text);

}  // namespace gradwire::nccl
