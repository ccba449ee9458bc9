#pragma once

#include <optional>
#include <vector>

#include "studies/compare_request.h"
#include "studies/figures.h"
#include "studies/parallel.h"
#include "studies/spread_scan.h"
#include "studies/what_if.h"

namespace gradwire {

struct ComparedVariant {
  Variant variant;
  Result result;  // A training run's is on the common layout, which is the baseline's best.
  Figures figures;
  Range time_range_s;                 // Over the seeds.
  std::optional<Figures> own_layout;  // A training run's, on its own best layout.
  std::vector<double> speedups;       // A collective's, by size.
  std::optional<SearchCounts> search;

  // A training run is judged on its own best layout.
  const Figures& judged() const { return own_layout ? *own_layout : figures; }
};

// How the variants would compare after one change, each keeping its own layout.
struct ChangedComparison {
  WhatIf change;
  std::vector<std::optional<double>> speedups;  // By variant; empty where its layout cannot take the change.
};

struct Comparison {
  std::vector<ComparedVariant> variants;
  int64_t seeds = 1;
  std::optional<SpreadScan> spread_scan;
  std::vector<ChangedComparison> what_ifs;
  Warnings warnings;

  const ComparedVariant& baseline() const { return variants.front(); }
  // One that does not fit comes last.
  const ComparedVariant& fastest() const {
    return *std::ranges::max_element(
        variants, {}, [](const ComparedVariant& one) { return std::pair(one.judged().fits, one.judged().speedup); });
  }
};

// Runs one workload on several variants of its scenario, and sets each against the first.
Comparison compare(const ComparisonRequest& request, const Workers& workers = {});

}  // namespace gradwire
