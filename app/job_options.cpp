#include "app/job_options.h"

#include <nlohmann/json.hpp>
#include <ostream>

#include "app/scenario_options.h"
#include "sim/error.h"
#include "studies/job_request.h"

namespace gradwire {

Option variable_option() {
  return {"--var", "A variable for the job's script, as NODES=4, or 1=fp8 for its first argument; may be repeated",
          Option::Kind::kList};
}

std::vector<Option> job_options() {
  return {
      {"[files]", "A job's script, configuration or log to start from, as `explain` reads them", Option::Kind::kList},
      variable_option()};
}

Json job_scenario(const Arguments& arguments, Console& console, std::optional<int64_t> usual_gpus) {
  if (arguments.has("--scenario")) throw InputError("start from --scenario or from a job's files, not both");
  const JobSources sources =
      read_job_sources(arguments.list("[files]"), arguments.list("--var"), scenario_from(arguments, Json::object()));
  const jobs::ImportedJob job = jobs::import_job(sources.job, usual_gpus);
  for (const Warning& warning : job.warnings) console.err << "warning: " << warning.text << '\n';
  return *job.scenario;
}

}  // namespace gradwire
