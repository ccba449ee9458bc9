#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/embedded.h"

namespace gradwire {
namespace {

struct ConstantFiles {
  Constants current;
  std::map<std::string, FormerConstant> former;
};

Constant constant_of(const nlohmann::json& entry) {
  const double value = entry.at("value");
  return {.value = value,
          .unit = entry.at("unit"),
          .status = entry.at("status"),
          .source = entry.at("source"),
          .low = entry.value("low", value),
          .high = entry.value("high", value),
          .fitted_to = entry.value("fitted_to", ""),
          .prior = entry.value("prior", value)};
}

const ConstantFiles& constant_files() {
  static const ConstantFiles kFiles = [] {
    Constants::Table table;
    std::map<std::string, FormerConstant> former;
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with("models/data/")) continue;
      // Every start of the program reads these, and an object that keeps its order copies itself as it grows.
      const auto entries = nlohmann::json::parse(file.text, nullptr, true, true);
      for (const auto& [name, entry] : entries.get_ref<const nlohmann::json::object_t&>()) {
        if (entry.contains("value")) {
          table[name] = constant_of(entry);
        } else {
          former[name] = {entry.value("renamed_to", ""), entry.value("retired", "")};
        }
      }
    }
    return ConstantFiles{Constants(std::move(table)), std::move(former)};
  }();
  return kFiles;
}

}  // namespace

const Constants& default_constants() { return constant_files().current; }

const std::map<std::string, FormerConstant>& former_constants() { return constant_files().former; }

}  // namespace gradwire
