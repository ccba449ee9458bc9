#include "scenario/catalog.h"

#include <nlohmann/json.hpp>

#include "scenario/embedded.h"
#include "scenario/quantities.h"

namespace gradwire {
namespace {

Json parsed(const EmbeddedFile& file) { return Json::parse(file.text, nullptr, true, true); }

}  // namespace

Json embedded_json(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path == path) return parsed(file);
  }
  throw std::logic_error("no file is built in at " + std::string(path));
}

const Json& gpu_presets() {
  static const Json kPresets = embedded_json("topologies/data/gpus.json");
  return kPresets;
}

const Json& cluster_presets() {
  static const Json kPresets = [] {
    constexpr std::string_view kFolder = "topologies/data/clusters/";
    Json presets;
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with(kFolder)) continue;
      presets[std::string(file.path.substr(kFolder.size(), file.path.rfind('.') - kFolder.size()))] = parsed(file);
    }
    return presets;
  }();
  return kPresets;
}

const Constants& default_constants() {
  static const Constants kConstants = [] {
    Constants::Table table;
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with("models/data/")) continue;
      const Json entries = parsed(file);
      for (const auto& [name, entry] : entries.items()) {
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

std::vector<std::string> names_in(const Json& presets) {
  std::vector<std::string> names;
  for (const auto& item : presets.items()) names.push_back(item.key());
  return names;
}

const Json* find_preset(const Json& presets, std::string_view name) {
  for (auto preset = presets.begin(); preset != presets.end(); ++preset) {
    if (simplified(preset.key()) == simplified(name)) return &preset.value();
  }
  return nullptr;
}

}  // namespace gradwire
