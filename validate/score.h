#pragma once

#include <map>
#include <optional>
#include <vector>

#include "studies/measurements/prediction.h"
#include "validate/metrics.h"

namespace gradwire {

// How far predictions are from some cases of one kind.
struct Scores {
  struct Source {
    size_t cases = 0;
    PercentErrors errors;  // The mean over its cases.
  };
  struct Group {
    size_t cases = 0;
    size_t sources = 0;
    PercentErrors errors;  // The mean over its sources.
  };
  struct ScoredCase {
    std::string id;
    PercentErrors errors;
  };
  struct Failure {
    std::string id;
    std::string error;
  };

  size_t cases = 0;
  PercentErrors overall;  // The mean over the sources.
  std::map<std::string, Source> sources;
  std::map<Regime, Group> regimes;
  std::vector<ScoredCase> worst;
  std::vector<Failure> failures;  // They count as 100% wrong.
  std::optional<LeftOutErrors> left_out;
};

// `worst` is how many of the worst cases to list.
Scores score_cases(const std::vector<Case>& cases, const std::vector<Prediction>& predictions, size_t worst);

}  // namespace gradwire
