#pragma once

#include "io/import/jobs/settings.h"
#include "io/json.h"

// Documents as settings. Nested keys are joined by dots, and a list of plain values is one setting. The objects in a
// list share its name, so the last has its way. Each throws InputError, naming the file.
namespace gradwire::jobs {

inline constexpr size_t kLargestDocument = size_t{16} << 20;

Settings read_yaml(const std::string& text, const Origin& origin);
Settings read_toml(const std::string& text, const Origin& origin);
Settings settings_of(const Json& document, const std::string& prefix, const Origin& origin);

}  // namespace gradwire::jobs
