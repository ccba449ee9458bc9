#pragma once

#include <memory>

#include "io/import/jobs/log_speed.h"
#include "io/import/jobs/settings.h"
#include "io/json.h"
#include "sim/warning.h"
#include "workloads/training/run.h"

// A training job as its own files describe it: scripts, configurations and logs.
namespace gradwire::jobs {

// Whose names the settings have.
enum class Dialect {
  kMegatron,
  kMegatronDeepspeed,
  kNemo,
  kBridge,
  kTorchtitan,
  kDeepspeed,
  kTrainer,
  kLlamaFactory,
  kAxolotl
};
std::string_view title_of(Dialect dialect);

struct JobFile {
  std::string path;
  std::string text;
};

struct JobFiles {
  Settings settings;
  Dialect dialect = Dialect::kMegatron;
  Speed speed;
  std::shared_ptr<const Json> given;  // Scenario keys from the user, which override what the files say.
  Warnings warnings;
};

// Tells each file's format from its name and its contents. `variables` are the environment of the scripts. These throw
// InputError, and open no other file than a model's config.json.
JobFiles read_job_files(const std::vector<JobFile>& files, const std::map<std::string, std::string>& variables,
                        const Json& given);

struct ImportedJob {
  std::shared_ptr<const Json> scenario;
  std::optional<double> step_s;  // Measured.
  bool batch_grows = false;      // Its settings fix each GPU's batch, not the whole one.
  Warnings warnings;
};

// `usual_gpus` serves if neither the files nor the user give a number. What else is missing is asked for by flag.
ImportedJob import_job(const JobFiles& files, std::optional<int64_t> usual_gpus = {});

}  // namespace gradwire::jobs
