#pragma once

#include "io/import/jobs/job.h"

namespace gradwire::jobs {

// A change to a job that its framework accepts, and that leaves the model, the batch and the GPUs as they are.
struct JobEdit {
  std::string summary;
  std::vector<std::pair<std::string, std::string>> assignments;  // Settings and their values; "null" removes one.
};

// Those that are worth trying, given the run that the files describe.
std::vector<JobEdit> edits_of(const JobFiles& files, const TrainingRun& run);

JobFiles edited(JobFiles files, const JobEdit& edit);

// Each assignment as the user would write it: a flag, a key or a variable.
Words written_form(const JobFiles& files, const JobEdit& edit);

}  // namespace gradwire::jobs
