#pragma once

#include "io/json.h"
#include "scenario/result.h"

namespace gradwire {

// Which of a result's large parts to write, if it has them.
struct Extras {
  bool links = true;
  bool timeline = true;
};

// What `--json` prints. The result's scenario must be as it was read.
Json to_json(const Result& result, Extras extras = {});

// Parts of it, which studies and other files repeat.
Json to_json(const Warnings& warnings);
Json to_json(const Range& range);
Json to_json(const FabricParts& parts);
Json to_json(const Budget& budget);
Json to_json(const SearchCounts& counts);
Json to_json(const CollectivePoint& point, const Cluster& cluster);
Json to_json(const LinkLoad& load, const Cluster& cluster);
// In the Trace Event Format, which Perfetto opens: a process for each rank and a thread for each of its streams.
Json to_json(const Timeline& timeline);

// Adds `tokens_per_s_per_gpu`, `gpu_hours` and `usd_per_billion_tokens`, as far as they are known.
void add_unit_figures(const TrainingWorkload& workload, const TrainingResult& training, Json& object);
// Adds `days` and `cost_usd`, as far as they are known.
void add_totals(const RunTotals& totals, Json& object);

}  // namespace gradwire
