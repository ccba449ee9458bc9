#include "studies/run.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "io/fields.h"
#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "sim/error.h"
#include "studies/layout_search.h"

namespace gradwire {
namespace {

// Each job gets the layout that suits it alone, on nodes side by side unless it lists its own.
Json with_layouts_of_jobs(Json scenario, const Workers& workers) {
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
      job["training"] = with_best_layout(alone, workers)["training"];
    } catch (const InputError&) {
      break;  // Simulating says the same, under the job's own keys.
    }
  }
  return scenario;
}

}  // namespace

Json with_best_layout(const Json& scenario, const Workers& workers) {
  return with_layout(with_plain_keys(scenario), best_layout(read_scenario_to_lay_out(scenario), workers));
}

Json with_missing_layout(const Json& scenario, const Workers& workers) {
  if (scenario.contains("jobs") && scenario["jobs"].is_array()) return with_layouts_of_jobs(scenario, workers);
  return lacks_layout(scenario) ? with_best_layout(scenario, workers) : scenario;
}

}  // namespace gradwire
