#include "studies/run.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "io/fields.h"
#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "sim/error.h"
#include "sim/memo.h"

namespace gradwire {
namespace {

// Each job gets the layout that suits it alone, on nodes side by side unless it lists its own.
LaidOut with_layouts_of_jobs(Json scenario, const Workers& workers) {
  Warnings warnings;
  Json alone = scenario;
  alone.erase("jobs");
  int first_free = 0;
  for (Json& job : scenario["jobs"]) {
    try {
      Fields fields(job, "");
      std::vector<int> nodes(fields.integer("nodes", {1, 1 << 24}, 1));
      std::iota(nodes.begin(), nodes.end(), first_free);
      alone["placement"] = fields.is_list("placement") ? fields.raw("placement") : Json(nodes);
      first_free += static_cast<int>(alone["placement"].size());
      if (!lacks_layout(job)) continue;
      alone["training"] = job["training"];
      const LaidOut chosen = with_best_layout(alone, workers);
      job["training"] = chosen.scenario->at("training");
      append(warnings, chosen.warnings);
    } catch (const InputError&) {
      break;  // Simulating says the same, under the job's own keys.
    }
  }
  return {std::make_shared<const Json>(std::move(scenario)), {}, warnings};
}

}  // namespace

LaidOut with_best_layout(const Json& scenario, const Workers& workers, const SearchEffort& effort) {
  const auto memo = std::make_shared<Memo>();
  const auto [choice, counts] = best_layout(read_scenario_to_lay_out(scenario), effort, workers.sharing(*memo));
  return {std::make_shared<const Json>(with_layout(with_plain_keys(scenario), choice)), counts, caveats_of(counts),
          memo};
}

LaidOut with_missing_layout(const Json& scenario, const Workers& workers) {
  if (scenario.contains("jobs") && scenario["jobs"].is_array()) return with_layouts_of_jobs(scenario, workers);
  return lacks_layout(scenario) ? with_best_layout(scenario, workers) : LaidOut{std::make_shared<const Json>(scenario)};
}

Result simulate(const LaidOut& laid_out, const Outputs& outputs) {
  Outputs recalling = outputs;
  recalling.memo = laid_out.memo.get();
  Result result = simulate(read_scenario(*laid_out.scenario), recalling);
  if (laid_out.search) std::get<TrainingResult>(result.outcome).search = laid_out.search;
  append(result.warnings, laid_out.warnings);
  return result;
}

}  // namespace gradwire
