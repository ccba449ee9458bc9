#include "studies/variants.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "scenario/catalog.h"
#include "scenario/cluster_reader.h"
#include "scenario/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kMostVariants = 32;

// The changes that a network's name stands for. They come first, so that a variant's own keys override them.
std::vector<std::string> changes_for(const Names& networks, const Json& scenario) {
  std::string transport;
  std::string aggregation = "none";
  for (const std::string& name : networks) (name == "switchml" || name == "sharp" ? aggregation : transport) = name;
  if (transport.empty() && aggregation == "sharp") transport = "infiniband";
  if (transport.empty()) {
    // SwitchML needs Ethernet. What it does not serve stays on the cluster's own transport if that can be.
    const Transport own = cluster_spec_of(scenario.value("cluster", Json::object())).transport;
    const bool is_ethernet =
        own != Transport::kInfiniband && own != Transport::kOmnipath && own != Transport::kSlingshot;
    transport = name_of(is_ethernet ? own : Transport::kRoce);
  }
  return {"cluster.transport=" + transport, "cluster.aggregation=" + aggregation};
}

Variant parse_variant(const std::string& text, const Json& scenario) {
  const size_t colon = text.find(':');
  const bool is_labelled = colon < text.find('=');
  Variant variant{is_labelled ? text.substr(0, colon) : text};
  Names known = transport_names();
  known.insert(known.end(), {"switchml", "sharp"});
  Names networks;
  for (const std::string& part : split_outside_json(is_labelled ? text.substr(colon + 1) : text, '+')) {
    const auto name =
        std::ranges::find(known, simplified(part), [](const std::string& each) { return simplified(each); });
    if (part.find('=') != std::string::npos) {
      variant.changes.push_back(part);
    } else if (name != known.end()) {
      networks.push_back(*name);
    } else if (find_preset(cluster_presets(), part) != nullptr) {
      throw InputError(fmt::format("variants: \"{0}\" is a cluster; write it as {0}:cluster.from={0}", part));
    } else if (part != "base") {
      throw InputError(
          fmt::format("variants: \"{}\" is not a network, \"base\" or a.b=value; {}", part, suggestion(part, known)));
    }
  }
  if (!networks.empty()) {
    const std::vector<std::string> implied = changes_for(networks, scenario);
    variant.changes.insert(variant.changes.begin(), implied.begin(), implied.end());
  }
  return variant;
}

Variant variant_from_object(const Json& object, const std::string& fallback_name) {
  Variant variant{Fields(object, "variants").text("name", fallback_name)};
  for (const auto& [key, value] : object.items()) {
    if (key != "name") variant.changes.push_back(key + "=" + compact_json(value));
  }
  return variant;
}

}  // namespace

std::vector<std::string> split_outside_json(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  int depth = 0;
  bool is_quoted = false;
  bool is_escaped = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    is_quoted ^= c == '"' && !is_escaped;
    is_escaped = c == '\\' && !is_escaped;
    if (!is_quoted) depth += int{c == '[' || c == '{'} - int{c == ']' || c == '}'};
    const bool is_sign =
        c == '+' && at + 1 < text.size() && std::isdigit(static_cast<unsigned char>(text[at + 1])) != 0;
    if (c == separator && depth == 0 && !is_quoted && !is_sign) {
      parts.emplace_back();
    } else if (c != ' ' || !parts.back().empty()) {
      parts.back() += c;
    }
  }
  return parts;
}

Json Variant::applied_to(Json scenario) const {
  for (const std::string& change : changes) apply_override(scenario, change);
  return scenario;
}

std::vector<Variant> read_variants(Fields& request, const Json& scenario) {
  std::vector<Variant> variants;
  Fields& list = request.list("variants");
  for (const std::string& index : list.keys()) {
    if (list.is_object(index)) {
      variants.push_back(variant_from_object(list.raw(index), "variant " + index));
      continue;
    }
    for (const std::string& text : split_outside_json(list.text(index), ','))
      variants.push_back(parse_variant(text, scenario));
  }
  if (variants.size() < 2 || variants.size() > kMostVariants) {
    request.fail("variants", fmt::format("give 2 to {}, such as socket,fast-socket,switchml,roce", kMostVariants));
  }
  for (const Variant& variant : variants) {
    if (std::ranges::count(variants, variant.name, &Variant::name) > 1)
      request.fail("variants", fmt::format("two are called \"{}\"; give one a label, as label:socket", variant.name));
  }
  return variants;
}

}  // namespace gradwire
