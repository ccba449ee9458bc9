#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "io/json.h"

namespace gradwire {

// A config.json, by the settings that workloads/data/model_families.json names. A setting comes from the file, or else
// from what its model_type implies, or else from transformers' defaults for that type. It remembers what was read.
class HuggingFaceConfig {
 public:
  explicit HuggingFaceConfig(const std::string& path);

  const std::string& model_type() const { return model_type_; }
  // Whether gradwire's counts for this type have been held to transformers'.
  bool is_checked() const { return defaults_.is_object(); }
  bool has_other_towers() const { return has_other_towers_; }

  // Null if nothing gives it.
  const Json& find(const std::string& setting);
  // These fail if the value is of another kind.
  int64_t count(const std::string& setting, int64_t fallback = 0, int64_t most = kLargestCount);
  int64_t required(const std::string& setting, int64_t most = kLargestCount);
  bool flag(const std::string& setting, bool fallback = false);
  bool lists(const std::string& setting, int64_t number);

  bool is_in_file(const std::string& setting) const;
  bool is_of_family(const std::string& setting) const;
  // As the file spells it, or would.
  std::string key_of(const std::string& setting) const;
  [[noreturn]] void fail(const std::string& setting, const std::string& advice);

  // Keys that nothing has read, and that may shape the model.
  std::vector<std::string> unread_keys() const;

 private:
  static constexpr int64_t kLargestCount = 1 << 22;

  void add_keys(const Json& object, const std::string& prefix);

  std::string path_;
  std::string model_type_;
  bool has_other_towers_ = false;
  std::map<std::string, Json> file_;  // The language model's keys. Those inside an object are "object.key".
  Json implied_;
  Json defaults_;
  std::set<std::string> read_;
};

}  // namespace gradwire
