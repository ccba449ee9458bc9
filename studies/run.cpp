#include "studies/run.h"

#include <nlohmann/json.hpp>

#include "studies/layout_search.h"

namespace gradwire {

Json with_missing_layout(const Json& scenario, const Workers& workers) {
  if (!scenario.contains("training") || !scenario["training"].is_object()) return scenario;
  const Json& training = scenario["training"];
  for (const char* key : {"tp", "pp", "vpp", "cp", "ep", "micro_batch", "sharding", "recompute", "sequence_parallel"}) {
    if (training.contains(key) && !training[key].is_null()) return scenario;
  }
  return with_best_layout(scenario, workers);
}

}  // namespace gradwire
