#pragma once

#include <optional>

#include "scenario/cluster_description.h"
#include "studies/measurements/evidence.h"
#include "studies/parallel.h"

namespace gradwire {

struct CalibrationRequest {
  Evidence evidence;
};

// The keys are those of read_evidence. It reads the logs, and throws InputError.
CalibrationRequest read_calibration_request(const Json& written);

// A cluster's constants, fitted to what was measured on it. Errors are in percent, to two decimals.
struct Calibration {
  struct Input {
    std::string id;
    std::optional<RunShape> shape;  // If it came from a log of a collective.
    size_t points = 0;
    double median_error_before = 0;
    double median_error_after = 0;
  };
  struct Errors {
    double median = 0;
    double mean = 0;
  };
  // Points that a second fit did not see: those of a size band, the steps, or a suite of kernels.
  struct LeftOutGroup {
    std::string name;
    size_t points = 0;
    Errors before;
    Errors after;
  };
  struct FittedConstant {
    std::string name;
    std::string unit;
    double before = 0;
    double value = 0;
    Range range;  // One standard deviation each way.
    std::string meaning;
  };

  std::vector<Input> inputs;
  std::vector<LeftOutGroup> left_out;
  std::vector<FittedConstant> fitted;
  Names confirmed;                                 // Constants that are kept, since the data agree with them,
  Names undetermined;                              // or cannot determine them.
  std::vector<AlternativeConstants> alternatives;  // Which fit as well, and which the cluster file carries.
  std::shared_ptr<const Json> cluster;             // The user's cluster file, with the fitted constants.
  Warnings warnings;
};

Calibration calibrate(const CalibrationRequest& request, const Workers& workers = {});

}  // namespace gradwire
