#include "validate/metrics.h"

#include <nlohmann/json.hpp>

#include "io/names.h"

namespace gradwire {
namespace {

PercentErrors read_percent_errors(const Json& written) {
  PercentErrors errors;
  const Names names = names_of(Metric());
  for (size_t i = 0; i < names.size(); ++i) {
    if (written.contains(names[i])) errors[static_cast<Metric>(i)] = written[names[i]].get<double>();
  }
  return errors;
}

}  // namespace

Names names_of(Metric /*unused*/) {
  return {"small", "medium", "large",     "at_scale",   "kernel",        "step",
          "pair",  "memory", "false_oom", "missed_oom", "outside_range", "range_width"};
}

Json to_json(const PercentErrors& errors) {
  Json json = Json::object();
  for (const auto& [metric, error] : errors) json[spelling(metric)] = error;
  return json;
}

Json to_json(const LeftOutErrors& errors) {
  Json json{{"overall", to_json(errors.overall)}};
  for (const auto& [source, own] : errors.sources) json["sources"][source] = to_json(own);
  for (const auto& [regime, own] : errors.regimes) json["regimes"][spelling(regime)] = to_json(own);
  return json;
}

Json to_json(const StoredErrors& errors) {
  return {{"fitted", to_json(errors.fitted)}, {"left_out", to_json(errors.left_out)}};
}

StoredErrors read_stored_errors(const Json& written) {
  const Json& left_out = written.at("left_out");
  StoredErrors errors{read_percent_errors(written.at("fitted")), {read_percent_errors(left_out.at("overall"))}};
  for (const auto& [source, own] : left_out.at("sources").items())
    errors.left_out.sources[source] = read_percent_errors(own);
  const Names regimes = names_of(Regime());
  for (size_t i = 0; i < regimes.size(); ++i) {
    const Json::json_pointer place("/regimes/" + regimes[i]);
    if (left_out.contains(place))
      errors.left_out.regimes[static_cast<Regime>(i)] = read_percent_errors(left_out[place]);
  }
  return errors;
}

}  // namespace gradwire
