#pragma once

#include <string>
#include <vector>

#include "studies/measurements/prediction.h"

namespace gradwire {

// A measured time over its prediction.
struct SourcedRatio {
  std::string source;
  double ratio = 1;
  double weight = 1;  // Within its source.
};

// The narrowest factors that hold four in five of these ratios, each source counting alike, and that hold 1. Few
// sources understate how far the next will be, so with n of them the share is 80% x (n + 1) / n, up to 95%.
Range interval_of(const std::vector<SourcedRatio>& ratios);

// Renews what `errors` says of collectives or of training, from predictions that had each source left out.
void renew_intervals(const std::vector<Case>& cases, const std::vector<Prediction>& left_out, ValidatedErrors& errors);

}  // namespace gradwire
