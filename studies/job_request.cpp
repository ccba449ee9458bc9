#include "studies/job_request.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "io/fields.h"
#include "io/files.h"
#include "io/import/byte_stream.h"
#include "io/import/jobs/log.h"

namespace gradwire {

JobSources read_job_sources(const std::vector<std::string>& paths, const std::vector<std::string>& variables,
                            const Json& given) {
  constexpr size_t kTraceHeading = 1 << 18;
  JobSources sources;
  std::vector<jobs::JobFile> files;
  for (const std::string& path : paths) {
    std::ifstream file = open_file(path);
    ByteStream stream(file, path);
    if (path.ends_with(".et") || jobs::contains(stream.peek(kTraceHeading), "\"traceEvents\"")) {
      sources.traces.push_back(path);
      continue;
    }
    std::string text = stream.text();
    if (jobs::contains(text, "algbw") || jobs::contains(text, "\"alg_bw\"") ||
        jobs::contains(text, "\"gradwire-probe\"")) {
      sources.network_logs.push_back(path);
      // A job may test its network before it trains.
      if (jobs::read_training_log(text, path).speed.readings == 0) continue;
    }
    files.push_back({path, std::move(text)});
  }
  std::map<std::string, std::string> environment;
  for (const std::string& variable : variables) {
    if (!jobs::contains(variable, "=")) throw InputError("--var " + variable + ": write it as NODES=4");
    environment[variable.substr(0, variable.find('='))] = jobs::after(variable, "=");
  }
  sources.job = jobs::read_job_files(files, environment, with_plain_keys(given));
  return sources;
}

}  // namespace gradwire
