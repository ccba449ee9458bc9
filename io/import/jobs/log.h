#pragma once

#include "io/import/jobs/log_speed.h"
#include "io/import/jobs/settings.h"
#include "sim/warning.h"

namespace gradwire::jobs {

struct TrainingLog {
  Settings settings;
  Speed speed;
  Warnings warnings;
};

// The settings that any of the frameworks prints as it starts, and its speed. Of several runs it takes the last that
// made steps. What is not understood is passed over.
TrainingLog read_training_log(std::string_view text, const std::string& file);

}  // namespace gradwire::jobs
