#include "validate/pairs.h"

#include <map>
#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

using Paths = std::vector<std::string_view>;

// Each setting is the keys, or the starts of keys, that go with it.
const std::vector<Paths>& paired_settings() {
  static const std::vector<Paths> kSettings{{"/training/software/overlap_"},
                                            {"/training/software/compile", "/training/software/fused_"},
                                            {"/training/precision", "/training/software/fp8_gather"},
                                            {"/training/sharding", "/training/shard_group"},
                                            {"/cluster/transport", "/cluster/node/nic", "/cluster/socket/"}};
  return kSettings;
}

// What a flattened scenario says outside the setting, in an order that does not depend on how it was written.
std::string apart_from(const Paths& setting, const nlohmann::json& flat) {
  std::string rest;
  for (const auto& [key, value] : flat.get_ref<const nlohmann::json::object_t&>()) {
    const std::string_view path = key;
    if (std::ranges::none_of(setting, [&](std::string_view start) { return path.starts_with(start); }))
      rest += key + value.dump();
  }
  return rest;
}

}  // namespace

std::vector<std::pair<size_t, size_t>> pairs_of(const std::vector<Case>& cases) {
  std::vector<nlohmann::json> flat(cases.size());
  for (size_t i = 0; i < cases.size(); ++i) {
    if (cases[i].is_training() && !cases[i].times.empty())
      flat[i] = nlohmann::json::parse(cases[i].scenario->dump()).flatten();
  }
  std::vector<std::pair<size_t, size_t>> pairs;
  for (const Paths& setting : paired_settings()) {
    std::map<std::pair<std::string, std::string>, std::vector<size_t>> alike;
    for (size_t i = 0; i < cases.size(); ++i) {
      if (flat[i].is_null()) continue;
      std::vector<size_t>& earlier = alike[{cases[i].source, apart_from(setting, flat[i])}];
      for (const size_t other : earlier) {
        if (flat[other] != flat[i]) pairs.emplace_back(other, i);
      }
      earlier.push_back(i);
    }
  }
  return pairs;
}

}  // namespace gradwire
