#include "io/import/jobs/documents.h"

#include <nlohmann/json.hpp>

namespace gradwire::jobs {
namespace {

void add_json_value(const Json& value, const std::string& name, const Origin& origin, Settings& settings) {
  const auto text_of = [](const Json& plain) {
    return plain.is_string() ? plain.get<std::string>() : compact_json(plain);
  };
  if (!value.is_structured()) return settings.set(name, {text_of(value)}, origin);
  Words values;
  for (const auto& item : value.items()) {
    if (value.is_object()) {
      add_json_value(item.value(), name.empty() ? item.key() : name + '.' + item.key(), origin, settings);
    } else if (item.value().is_structured()) {
      add_json_value(item.value(), name, origin, settings);
    } else {
      values.push_back(text_of(item.value()));
    }
  }
  if (!values.empty()) settings.set(name, std::move(values), origin);
}

}  // namespace

Settings settings_of(const Json& document, const std::string& prefix, const Origin& origin) {
  Settings settings;
  add_json_value(document, prefix, origin, settings);
  return settings;
}

}  // namespace gradwire::jobs
