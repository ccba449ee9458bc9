#pragma once

#include <optional>
#include <string>
#include <vector>

#include "studies/compare.h"

namespace gradwire {

// Which network pays on one cluster, for each of the usual kinds of training.
struct Survey {
  struct Workload {
    std::string name;
    std::optional<Comparison> comparison;
    std::string refusal;  // If there is none, why.
  };

  std::vector<Workload> workloads;
  Warnings warnings;

  // The first workload that ran. There is always one.
  const Comparison& first() const;
};

// The request's variants are training scenarios with no model. Keys that they give apply to every workload.
Survey survey(const ComparisonRequest& request, const Workers& workers = {});

}  // namespace gradwire
