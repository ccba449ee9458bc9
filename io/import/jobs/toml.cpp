#include <fmt/core.h>

// Its assertions hold only for valid documents; without them it reports the error.
#define TOML_ASSERT(condition) static_cast<void>(0)
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <algorithm>

#include "io/import/jobs/documents.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

std::string toml_text(const toml::node& node) {
  if (node.is_boolean()) return node.value_or(false) ? "true" : "false";
  return node.is_number() ? fmt::format("{}", node.value_or(0.0)) : node.value_or(std::string());
}

void add_toml_table(const toml::table& table, const std::string& prefix, const Origin& origin, Settings& settings) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    if (const toml::table* inner = node.as_table()) {
      add_toml_table(*inner, name + '.', origin, settings);
    } else if (const toml::array* array = node.as_array()) {
      Words values;
      values.reserve(array->size());
      for (const toml::node& item : *array) values.push_back(toml_text(item));
      settings.set(name, values.empty() ? Words{"null"} : values, origin);
    } else {
      settings.set(name, {toml_text(node)}, origin);
    }
  }
}

}  // namespace

Settings read_toml(const std::string& text, const Origin& origin) {
  // The parser limits how deep values nest, but not dotted keys.
  constexpr int kMostDotsInALine = 256;
  for (const std::string& line : split(text, "\n")) {
    if (std::ranges::count(line, '.') > kMostDotsInALine)
      throw InputError(fmt::format("{}: a line has more than the limit of {} dots", origin.file, kMostDotsInALine));
  }
  try {
    Settings settings;
    add_toml_table(toml::parse(text), "", origin, settings);
    return settings;
  } catch (const toml::parse_error& error) {
    throw InputError(
        fmt::format("{}: line {}: not valid TOML: {}", origin.file, error.source().begin.line, error.description()));
  }
}

}  // namespace gradwire::jobs
