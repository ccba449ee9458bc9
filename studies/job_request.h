#pragma once

#include "io/import/jobs/job.h"

namespace gradwire {

// A job's files, sorted by what they hold.
struct JobSources {
  jobs::JobFiles job;
  std::vector<std::string> network_logs;  // Paths, as are the next.
  std::vector<std::string> traces;
};

// `variables` are NAME=VALUE, for scripts. `given` holds the scenario keys that override the files. Throws InputError.
JobSources read_job_sources(const std::vector<std::string>& paths, const std::vector<std::string>& variables,
                            const Json& given);

}  // namespace gradwire
