#include "studies/survey.h"

#include <nlohmann/json.hpp>

#include "io/catalog.h"

namespace gradwire {
namespace {

ComparisonRequest for_workload(ComparisonRequest request, const Json& training) {
  request.seeds = 1;
  request.spreads.emplace();
  request.asks_what_if = false;
  for (Variant& variant : request.variants) {
    Json scenario{{"training", training}};
    merge_into(scenario, *variant.scenario);
    variant.scenario = std::make_shared<const Json>(std::move(scenario));
  }
  return request;
}

}  // namespace

const Comparison& Survey::first() const {
  return *std::ranges::find_if(workloads, [](const Workload& one) { return one.comparison.has_value(); })->comparison;
}

Survey survey(const ComparisonRequest& request, const Workers& workers) {
  const Json all = embedded_json("workloads/data/survey.json");
  Survey found;
  std::vector<InputError::Parts> errors;
  for (const auto& [name, training] : all.items()) {
    const auto report = [&, done = found.workloads.size()](size_t /*done*/, size_t /*total*/) {
      if (workers.on_progress) workers.on_progress(done, all.size());
    };
    Survey::Workload& workload = found.workloads.emplace_back(Survey::Workload{name});
    try {
      workload.comparison = compare(for_workload(request, training), {workers.threads, report});
    } catch (const InputError& error) {
      errors.push_back(error.parts());
      workload.refusal = error.what();
      found.warnings.push_back(Warning{Warning::Code::kIncomplete, workload.refusal}.about(name));
      continue;
    }
    for (const Warning& warning : workload.comparison->warnings) {
      const bool is_its_own = warning.code == Warning::Code::kIncomplete || warning.code == Warning::Code::kDoesNotFit;
      if (is_its_own) {
        found.warnings.push_back(warning.about(name));
      } else if (std::ranges::count(found.warnings, warning) == 0) {
        found.warnings.push_back(warning);
      }
    }
  }
  if (errors.size() == all.size()) throw InputError(errors.front());
  return found;
}

}  // namespace gradwire
