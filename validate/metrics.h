#pragma once

#include <map>
#include <string>

#include "io/fields.h"
#include "io/validated_errors.h"

namespace gradwire {

enum class Metric {
  kSmall,  // The first three are the size bands of a collective, in their order.
  kMedium,
  kLarge,
  kAtScale,  // Large sizes, on many nodes.
  kKernel,
  kStep,
  kPair,  // The ratio of two steps whose runs differ in one setting.
  kMemory,
  kFalseOom,  // The share of runs that fit, and were predicted not to.
  kMissedOom,
  kOutsideRange,  // The share of steps, or of large sizes, outside their prediction interval.
  kRangeWidth,
};

Names names_of(Metric);

// In percent, to two decimals.
using PercentErrors = std::map<Metric, double>;

// The errors of a kind of case when each source in turn is left out of the fit.
struct LeftOutErrors {
  PercentErrors overall;
  std::map<std::string, PercentErrors> sources;
  std::map<Regime, PercentErrors> regimes;
};

// What a refit stores for each kind of case.
struct StoredErrors {
  PercentErrors fitted;  // With every source in the fit. It shows whether the model has changed since.
  LeftOutErrors left_out;
};

inline constexpr std::string_view kLeftOutPath = "validate/data/left_out.json";

Json to_json(const PercentErrors& errors);
Json to_json(const LeftOutErrors& errors);
Json to_json(const StoredErrors& errors);
StoredErrors read_stored_errors(const Json& written);

}  // namespace gradwire
