#pragma once

#include "io/import/cases.h"
#include "io/import/log_run.h"

namespace gradwire {

// What one file of measurements holds. Its format is told from its contents.
struct LogFile {
  std::vector<LogRun> runs;  // From nccl-tests, as text or JSON, or from gradwire-probe.
  std::vector<Case> cases;   // From a file of cases, or the probe's kernel timings.
  std::string gpu_name;      // Of those kernels.
  Warnings warnings;
};

// Throws InputError if there is no measurement in it.
LogFile parse_log_file(const std::string& text, const std::string& origin);

}  // namespace gradwire
