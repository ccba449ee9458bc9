#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/fields.h"
#include "sim/warning.h"

namespace gradwire {

struct PairPlanRequest {
  Names hosts;
  int gpus_per_node = 0;
  bool each_gpu = false;  // Every pair runs once for each GPU, which finds a bad NIC or cable.
};

// The keys are `hosts`, `cluster` and `each_gpu`. Throws InputError.
PairPlanRequest read_pair_plan_request(const Json& written);

// Rounds of probe runs on pairs of hosts, from which diagnose can name a bad one.
struct PairPlan {
  struct Round {
    std::vector<std::pair<std::string, std::string>> pairs;
    std::optional<int> gpu;  // Empty for all at once.
  };

  int gpus_per_node = 0;
  std::vector<Round> rounds;
  Warnings warnings;
};

PairPlan plan_pairs(const PairPlanRequest& request);

}  // namespace gradwire
