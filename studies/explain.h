#pragma once

#include "scenario/result.h"
#include "studies/fitting/slowdowns.h"
#include "studies/job_request.h"

namespace gradwire {

struct ExplanationRequest {
  JobSources sources;
  std::optional<int64_t> forecast_gpus;  // Otherwise four times the job's.
};

// The keys are `files`, `variables` (a list of NAME=VALUE), `scenario` (keys that override the files) and
// `forecast_gpus`. It reads the files, and throws InputError.
ExplanationRequest read_explanation_request(const Json& written);

// Why a running job takes as long as it does, what to change, and what it would take at another size.
struct Explanation {
  enum class Pace { kUnmeasured, kFaster, kAsPredicted, kSlowerWithinError, kSlower };
  enum class Suspect { kKernels, kHost, kNetwork, kStraggler };
  enum class Test { kNcclTests, kProfile };

  // One fault that alone would give the measured step.
  struct Fault {
    Slowdown part;
    double factor = 1;
    std::optional<double> forecast_step_s;
  };
  struct Cause {
    Suspect suspect;
    std::vector<Fault> faults;  // A host can be slow in two ways.
    std::optional<Test> ruled_out_by;
  };
  struct Change {
    std::string summary;
    std::vector<std::string> settings;  // As the user would write them.
    double step_s = 0;
    Range step_range_s;  // Over the causes that are open.
    double memory_bytes = 0;
    double saved_share = 0;
    std::optional<double> saved_usd_per_billion_tokens;
    std::optional<double> saved_usd;  // Over the whole run.
  };
  struct Forecast {
    int64_t gpus = 0;
    int64_t global_batch = 0;
    double step_s = 0;
    Range step_range_s;
    bool fits = true;
  };

  jobs::Dialect dialect = jobs::Dialect::kMegatron;
  Result predicted;
  std::optional<double> measured_step_s;
  size_t readings = 0;
  Pace pace = Pace::kUnmeasured;
  std::vector<Cause> causes;  // Those that are open come first.
  std::optional<Test> next_test;
  std::vector<Change> changes;  // The most saving first.
  std::optional<Forecast> forecast;
  Warnings warnings;
};

Explanation explain(const ExplanationRequest& request, const Workers& workers = {});

}  // namespace gradwire
