#pragma once

#include <map>

#include "io/import/jobs/settings.h"
#include "sim/warning.h"

namespace gradwire::jobs {

// How many of its words only a trainer or its launcher would have.
int training_marks(const Words& command);

// Reads `--name value`, `--name=value`, `--no-name` and Hydra's `a.b=value`. Of a repeated flag the last counts.
void add_command(const Words& command, const Origin& origin, Settings& settings);

// Reads Slurm's directives, the training command and the variables of a script, which is never run. `variables` are
// those that it starts with, and become those that it leaves.
Settings read_script(const std::string& text, const std::string& file, std::map<std::string, Words>& variables,
                     Warnings& warnings);

}  // namespace gradwire::jobs
