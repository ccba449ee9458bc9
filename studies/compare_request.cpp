#include "studies/compare_request.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "io/names.h"
#include "io/quantities.h"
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
  Names known = names_of(Transport());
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
      throw InputError("variants", fmt::format("\"{0}\" is a cluster; write it as {0}:cluster.from={0}", part));
    } else if (part != "base") {
      throw InputError(
          "variants", fmt::format("\"{}\" is not a network, \"base\" or a.b=value; {}", part, suggestion(part, known)));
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

std::set<double> read_spreads(Fields& request) {
  Fields& list = request.list("spreads");
  std::set<double> spreads;
  for (const std::string& index : list.keys()) spreads.insert(list.number(index, {0, 2}));
  if (spreads.size() > 100) request.fail("spreads", "list at most 100");
  return spreads;
}

}  // namespace

ComparisonRequest read_comparison_request(const Json& written) {
  Fields fields(written, "");
  if (!fields.is_object("scenario")) fields.fail("scenario", "give the scenario that the variants change");
  Json scenario = with_plain_keys(fields.raw("scenario"));
  if (scenario.contains("cluster")) scenario["cluster"] = cluster_object(scenario["cluster"]);
  ComparisonRequest request;
  request.variants = read_variants(fields, scenario);
  for (Variant& variant : request.variants) {
    Json changed = scenario;
    variant.naming([&] {
      for (const std::string& change : variant.changes) apply_override(changed, change);
      variant.scenario = std::make_shared<const Json>(with_plain_keys(changed));
    });
  }
  if (fields.has("seeds")) request.seeds = fields.integer("seeds", {1, 1000});
  if (fields.has("spreads")) request.spreads = read_spreads(fields);
  if (fields.has("simulations")) request.simulations = fields.integer("simulations", {1, 1e4});
  fields.finish();
  return request;
}

}  // namespace gradwire
