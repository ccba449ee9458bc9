#pragma once

#include <optional>

#include "models/constants.h"
#include "scenario/costs.h"
#include "scenario/range.h"
#include "workloads/training/run.h"

namespace gradwire {

// What to plan for: a run with failures, checkpoints, spare nodes and ordinary software.
struct Budget {
  double days = 0;
  Range days_range;  // An 80% interval.
  std::optional<double> dollars;
  // What went into it.
  double step_s = 0;
  double goodput = 1;
  double node_mtbf_days = 0;
  int spare_nodes = 0;

  // The chance of ending within so many days.
  double chance_within(double most_days) const;
};

// The run without the optimisations that its framework leaves to be switched on.
TrainingRun with_ordinary_software(TrainingRun run);

struct SteadyRun {
  double steps = 0;
  double step_s = 0;
  Range step_range_s;
  double ordinary_step_s = 0;
  int nodes = 1;
};

// Empty if failures would come so often that the run would never end.
std::optional<Budget> budget_for(const SteadyRun& steady, const TrainingRun& run, const RunTerms& terms,
                                 const std::optional<HourlyPrices>& prices, const Constants& constants);

}  // namespace gradwire
