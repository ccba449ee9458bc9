#include <nlohmann/json.hpp>

#include "io/layout_keys.h"
#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "report/compare.h"
#include "report/verdict.h"

namespace gradwire {
namespace {

const char* workload_name(const Result& result) {
  if (result.has<CollectiveResult>()) return "collective";
  if (result.has<TrainingResult>()) return "training";
  return result.has<TraceResult>() ? "trace" : "jobs";
}

Json figures_json(const Figures& figures) {
  Json json{{"time_s", figures.time_s},
            {"speedup", figures.speedup},
            {"speedup_range", to_json(figures.speedup_range)},
            {"differs", figures.is_really_faster() || figures.is_really_slower()}};
  if (figures.fabric_bytes) json["fabric_bytes"] = *figures.fabric_bytes;
  add_totals(figures.totals, json);
  if (figures.layout) json["fits"] = figures.fits;
  json["break_even_premium"] = figures.break_even_premium;
  if (figures.break_even_usd_per_node_hour)
    json["break_even_usd_per_node_hour"] = *figures.break_even_usd_per_node_hour;
  if (figures.break_even_usd_per_gpu_hour) json["break_even_usd_per_gpu_hour"] = *figures.break_even_usd_per_gpu_hour;
  if (!figures.layout) return json;
  json["layout"] = to_json(*figures.layout);
  json["layout"]["dp"] = figures.dp;
  return json;
}

Json variant_json(const ComparedVariant& compared) {
  Json json{{"name", compared.variant.name}, {"changes", compared.variant.changes}};
  json.update(figures_json(compared.figures));
  json["time_range_s"] = to_json(compared.time_range_s);
  if (compared.own_layout) json["own_layout"] = figures_json(*compared.own_layout);
  if (compared.search) json["search"] = to_json(*compared.search);
  for (size_t index = 0; index < compared.speedups.size(); ++index) {
    Json& point =
        json["points"].emplace_back(to_json(compared.result.collective().points[index], *compared.result.cluster));
    point["speedup"] = compared.speedups[index];
  }
  json["scenario"] = resolved_json(compared.result.scenario);
  return json;
}

Json scan_json(const SpreadScan& scan, const std::vector<ComparedVariant>& variants) {
  Json json{
      {"seeds", scan.seeds}, {"unluckiest", scan.unluckiest}, {"points", Json::array()}, {"flips", Json::array()}};
  for (const SpreadScan::Point& point : scan.points) {
    Json entry{{"flow_spread", point.flow_spread}};
    for (size_t index = 0; index < variants.size(); ++index) {
      entry["time_s"][variants[index].variant.name] = point.time_s[index];
      entry["speedup"][variants[index].variant.name] = point.speedup[index];
    }
    json["points"].push_back(std::move(entry));
  }
  for (const SpreadScan::Flip& flip : scan.flips) {
    json["flips"].push_back({{"flow_spread", flip.flow_spread},
                             {"faster_below", variants[flip.faster_below].variant.name},
                             {"faster_above", variants[flip.faster_above].variant.name}});
  }
  return json;
}

}  // namespace

Json to_json(const Comparison& comparison) {
  Json json{{"workload", workload_name(comparison.baseline().result)},
            {"baseline", comparison.baseline().variant.name},
            {"seeds", comparison.seeds},
            {"verdict", verdict_of(comparison)}};
  for (const ComparedVariant& compared : comparison.variants) json["variants"].push_back(variant_json(compared));
  if (comparison.spread_scan) json["flow_spread"] = scan_json(*comparison.spread_scan, comparison.variants);
  for (const auto& [change, speedups] : comparison.what_ifs) {
    Json entry{{"change", what_if_text(change)}};
    for (size_t index = 0; index < speedups.size(); ++index) {
      if (speedups[index]) entry["speedup"][comparison.variants[index].variant.name] = *speedups[index];
    }
    json["what_if"].push_back(std::move(entry));
  }
  json["warnings"] = to_json(comparison.warnings);
  return json;
}

}  // namespace gradwire
