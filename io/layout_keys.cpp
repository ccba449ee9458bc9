#include "io/layout_keys.h"

#include <nlohmann/json.hpp>

#include "io/names.h"

namespace gradwire {
namespace {

// Null for a key that does not apply.
Json value_of(LayoutKey key, const LayoutChoice& choice) {
  const Layout& layout = choice.layout;
  switch (key) {
    case LayoutKey::kGlobalBatch: return choice.global_batch;
    case LayoutKey::kMicroBatch: return layout.micro_batch;
    case LayoutKey::kTp: return layout.tp;
    case LayoutKey::kPp: return layout.pp;
    case LayoutKey::kVpp: return layout.vpp;
    case LayoutKey::kCp: return layout.cp;
    case LayoutKey::kEp: return layout.ep;
    case LayoutKey::kEtp: return layout.etp > 0 ? Json(layout.etp) : Json();
    case LayoutKey::kSharding: return spelling(layout.sharding);
    case LayoutKey::kRecompute: return spelling(layout.recompute);
    case LayoutKey::kSequenceParallel: return layout.sequence_parallel;
    case LayoutKey::kAcrossSites:
      return layout.across_sites == SiteSplit::kData ? Json(spelling(layout.across_sites)) : Json();
    case LayoutKey::kShardGroup: break;
  }
  return layout.shard_group > 0 ? Json(layout.shard_group) : Json();
}

}  // namespace

Json to_json(const LayoutChoice& choice) {
  Json keys;
  const Names names = names_of(LayoutKey());
  for (size_t key = 0; key < names.size(); ++key) {
    if (Json value = value_of(static_cast<LayoutKey>(key), choice); !value.is_null())
      keys[names[key]] = std::move(value);
  }
  return keys;
}

Json with_layout(Json scenario, const LayoutChoice& choice) {
  scenario["training"].update(to_json(choice));
  return scenario;
}

bool lacks_layout(const Json& owner) {
  if (!owner.contains("training") || !owner["training"].is_object()) return false;
  // A batch, the size of a sharding group or what crosses sites alone settles no layout.
  return std::ranges::all_of(names_of(LayoutKey()), [&](const std::string& key) {
    return key == spelling(LayoutKey::kGlobalBatch) || key == spelling(LayoutKey::kShardGroup) ||
           key == spelling(LayoutKey::kAcrossSites) || owner["training"].value(key, Json()).is_null();
  });
}

}  // namespace gradwire
