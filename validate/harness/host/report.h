#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "host/record.h"

namespace probe {

// The output file. Each change replaces it whole, so it is valid JSON at whatever moment the probe is killed.
class Report {
 public:
  static constexpr int kFormatVersion = 1;

  // With an empty path nothing is written or printed, as suits every process of a job but the first.
  explicit Report(std::string path);

  void set(const Json& members);
  // Appends to the list named `section`, and shows the record on standard output.
  void add(const std::string& section, const Json& record);
  void warn(const std::string& message);
  void fail(const std::string& message) { set({{"error", message}}); }
  void finish() { set({{"complete", true}}); }

 private:
  void append(const std::string& section, const Json& record);
  void save() const;

  std::string path_;
  Json members_ = Json::object();
};

}  // namespace probe
