#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "scenario/range.h"

namespace gradwire {

enum class Framework;

// Kinds of prediction whose errors differ, and so have intervals of their own.
enum class Regime {
  // Collectives, by the slowest kind of link that they cross.
  kNvlink,
  kPcie,
  kRdma,
  kTcp,
  kAggregation,
  // Training steps.
  kDense,
  kEager,
  kExperts,
  kNetworkBound,
};

struct SizeBand {
  const char* name;
  double below;  // Bytes.
  double noise;  // About how far apart two runs on the same kind of machine are, as a share of their time.
};
inline constexpr std::array kSizeBands{SizeBand{"small", 0x1p20, 0.15}, SizeBand{"medium", 0x1p26, 0.12},
                                       SizeBand{"large", 0x1p63, 0.04}};
inline constexpr size_t kLargeBand = kSizeBands.size() - 1;
size_t band_of(double bytes);
// A large call that fills a link depends on little else, so it has an interval of its own, after those of the bands.
inline constexpr size_t kLinkBoundBand = kSizeBands.size();

// What makes two training runs alike.
struct RunProfile {
  Regime regime = Regime::kDense;
  std::string gpu;
  Framework framework{};
  double gpus = 1;
  double parameters = 1;
  double micro_batch_tokens = 1;
  double tp = 1;
  double pp = 1;
  double experts = 0;
  bool is_fully_sharded = false;
  // The power to which its regime's factors are raised, since errors grow with what is not kernels.
  double uncertainty = 1;
};

struct MeasuredStep {
  std::string id;
  std::string source;
  RunProfile profile;
  double error = 0;  // Predicted over measured, less one, with its source left out of the fit.
};

struct ConstantSupport {
  double value = 0;  // As fitted.
  int sources = 0;   // Those whose predictions it moves.
};

// How far predictions fell from measurements that were left out of the fit. `gradwire validate --refit` writes these.
struct ValidatedErrors {
  // Factors on a predicted time that held four of five measurements: a collective's by size band, or a step's one.
  std::map<Regime, std::vector<Range>> factors;
  // Of the names that features_of gives a run, those that some timed run has.
  std::set<std::string> timed_features;
  double most_timed_gpus = 0;
  std::vector<MeasuredStep> steps;
  std::map<std::string, ConstantSupport> support;  // By fitted constant.
};

}  // namespace gradwire
