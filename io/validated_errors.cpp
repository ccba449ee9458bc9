#include "io/validated_errors.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/import/words.h"

namespace gradwire {
namespace {

template <class Enum>
Enum named(const Names& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  precondition(found != names.end(), "the built-in data spell a name as the program does");
  return static_cast<Enum>(found - names.begin());
}

ValidatedErrors read_intervals() {
  // Every run reads this, and an object that keeps its order copies itself as it grows.
  const auto file = nlohmann::json::parse(embedded_text(kIntervalsPath), nullptr, true, true);
  ValidatedErrors errors{.timed_features = file.at("timed_features"), .most_timed_gpus = file.at("most_timed_gpus")};
  const Names regimes = names_of(Regime());
  for (const auto& [regime, bands] : file.at("factors").items()) {
    for (const nlohmann::json& band : bands)
      errors.factors[named<Regime>(regimes, regime)].push_back({band[0], band[1]});
  }
  for (const auto& [name, support] : file.at("value_and_sources").items())
    errors.support[name] = {support[0], support[1]};
  return errors;
}

std::vector<MeasuredStep> read_measured_steps() {
  const Names regimes = names_of(Regime());
  const Names frameworks = names_of(Framework());
  WordLines lines(embedded_text(kMeasuredStepsPath), "measured steps");
  std::vector<MeasuredStep> steps;
  while (lines.next()) {
    const std::vector<std::string>& words = lines.words();
    const auto number = [&](size_t index) { return lines.number(index, "a figure", -1, 1e15); };
    steps.push_back({words.at(0),
                     words.at(1),
                     {named<Regime>(regimes, words.at(2)), words.at(3), named<Framework>(frameworks, words.at(4)),
                      number(5), number(6), number(7), number(8), number(9), number(10), number(11) > 0},
                     number(12)});
  }
  return steps;
}

}  // namespace

Names names_of(Regime /*any*/) {
  return {"nvlink", "pcie", "rdma", "tcp", "aggregation", "dense", "eager", "experts", "network-bound"};
}

std::shared_ptr<const ValidatedErrors> built_in_errors(bool with_steps) {
  static const auto kIntervals = std::make_shared<const ValidatedErrors>(read_intervals());
  if (!with_steps) return kIntervals;
  static const std::shared_ptr<const ValidatedErrors> kWhole = [] {
    auto whole = std::make_shared<ValidatedErrors>(*kIntervals);
    whole->steps = read_measured_steps();
    return whole;
  }();
  return kWhole;
}

std::string intervals_text(const ValidatedErrors& errors) {
  std::vector<std::string> factors;
  for (const auto& [regime, bands] : errors.factors) {
    Json ranges;
    for (const Range& band : bands) ranges.push_back({band.low, band.high});
    factors.push_back(fmt::format("  \"{}\": {}", spelling(regime), ranges.dump()));
  }
  std::vector<std::string> support;
  support.reserve(errors.support.size());
  for (const auto& [name, own] : errors.support)
    support.push_back(fmt::format("  \"{}\": [{}, {}]", name, own.value, own.sources));
  return fmt::format(
      "// Written by gradwire validate --refit.\n{{\n \"factors\": {{\n{}\n }},\n \"timed_features\": {},\n"
      " \"most_timed_gpus\": {},\n \"value_and_sources\": {{\n{}\n }}\n}}\n",
      fmt::join(factors, ",\n"), Json(errors.timed_features).dump(), errors.most_timed_gpus, fmt::join(support, ",\n"));
}

std::string measured_steps_text(const std::vector<MeasuredStep>& steps) {
  std::string text =
      "# Written by gradwire validate --refit. The error is that with the source left out of the fit.\n"
      "# id source regime gpu framework gpus parameters micro_batch_tokens tp pp experts fully_sharded error\n";
  for (const auto& [id, source, run, error] : steps) {
    precondition((id + source + run.gpu).find_first_of(" #") == std::string::npos,
                 "a reference case's names are single words");
    text += fmt::format("{} {} {} {} {} {} {:.3g} {} {} {} {} {:d} {:.3f}\n", id, source, spelling(run.regime), run.gpu,
                        spelling(run.framework), run.gpus, run.parameters, run.micro_batch_tokens, run.tp, run.pp,
                        run.experts, run.is_fully_sharded, error);
  }
  return text;
}

}  // namespace gradwire
