#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/embedded.h"

namespace gradwire {

const Constants& default_constants() {
  static const Constants kConstants = [] {
    Constants::Table table;
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with("models/data/")) continue;
      // Every start of the program reads these, and an object that keeps its order copies itself as it grows.
      const auto entries = nlohmann::json::parse(file.text, nullptr, true, true);
      for (const auto& [name, entry] : entries.get_ref<const nlohmann::json::object_t&>()) {
        const double value = entry.at("value");
        table[name] = {value,
                       entry.at("unit"),
                       entry.at("status"),
                       entry.at("source"),
                       entry.value("low", value),
                       entry.value("high", value)};
      }
    }
    return Constants(std::move(table));
  }();
  return kConstants;
}

}  // namespace gradwire
