#include "io/catalog.h"

#include <nlohmann/json.hpp>

#include "io/embedded.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

Json parsed(std::string_view text) { return Json::parse(text, nullptr, true, true); }

}  // namespace

std::string_view embedded_text(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path == path) return file.text;
  }
  throw std::logic_error("no file is built in at " + std::string(path));
}

Json embedded_json(std::string_view path) { return parsed(embedded_text(path)); }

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
      presets[std::string(file.path.substr(kFolder.size(), file.path.rfind('.') - kFolder.size()))] = parsed(file.text);
    }
    return presets;
  }();
  return kPresets;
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
