#pragma once

#include <optional>
#include <vector>

#include "studies/compare_request.h"
#include "studies/figures.h"
#include "studies/parallel.h"
#include "studies/spread_scan.h"

namespace gradwire {

struct ComparedVariant {
  Variant variant;
  Result result;  // A training run's is on the common layout, which is the baseline's best.
  Figures figures;
  Range time_range_s;                 // Over the seeds.
  std::optional<Figures> own_layout;  // A training run's, on its own best layout.
  std::vector<double> speedups;       // A collective's, by size.
};

struct Comparison {
  std::vector<ComparedVariant> variants;
  int64_t seeds = 1;
  std::optional<SpreadScan> spread_scan;
  Warnings warnings;

  const ComparedVariant& baseline() const { return variants.front(); }
};

// Runs one workload on several variants of its scenario, and sets each against the first.
Comparison compare(const ComparisonRequest& request, const Workers& workers = {});

}  // namespace gradwire
